"""Keeps an object in a child process that cannot outlive its parent.

The two speak pickle over the child's standard streams, which nothing else can reach. When its input
closes, for whatever reason, the child closes the object, kills its own descendants and exits.
`multiprocessing` would not do: it runs the user's script again, and misses the parent's death.
"""

import os
import pickle
import pkgutil
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

import cloudpickle
import psutil

from qflock.errors import RunFailed, portable

_GRACE_SECONDS = 1.5
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Died(RunFailed):
    pass


class Child:
    def __init__(self, name: str, maker: str, *arguments: Any, scratch: Path | None = None, nice: int = 0) -> None:
        """Start `maker(*arguments)`, given as `module:name`. `scratch` is removed when the child ends."""
        self._name, self._scratch = name, scratch
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-c",
                f"import sys; sys.path[:0] = sys.argv[1:]; import {__name__} as m; m.main()",
            ]
            + [str(Path(entry).absolute()) for entry in sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
            process_group=0,  # Ctrl-C is for the parent, which saves its work before it ends the child.
        )
        self._line = ThreadPoolExecutor(1)
        self.started: Future[None] = self._line.submit(self._exchange, (scratch, nice), (maker, arguments))

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        def ask() -> Any:
            self.started.result()
            return self._exchange((method, arguments))

        return self._line.submit(ask)

    def _exchange(self, *messages: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        parcels = [cloudpickle.dumps(message) for message in messages]
        try:
            for parcel in parcels:
                pickle.dump(parcel, self._process.stdin)
            self._process.stdin.flush()
            result = pickle.load(self._process.stdout)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            self.outlive()
        if isinstance(result, Exception):
            raise result
        return result

    def outlive(self) -> NoReturn:
        """Wait for the child's end."""
        raise Died(f"{self._name} died with exit status {self._process.wait()}") from None

    def dismiss(self) -> None:
        """Ask the child to end, without waiting."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def close(self) -> None:
        self.dismiss()
        try:
            self._process.wait(_GRACE_SECONDS + 5)
        except subprocess.TimeoutExpired:
            _kill_descendants(self._process.pid)
            self._process.kill()
            self._process.wait()
        with suppress(OSError):  # If the child was killed, it has left its descendants behind.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._line.shutdown(cancel_futures=True)
        assert self._process.stdout
        self._process.stdout.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def main() -> NoReturn:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the object prints must not mix with its replies.
    scratch = None
    try:
        scratch, nice = pickle.loads(pickle.load(requests))
        os.nice(nice)
        parcels: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(requests, parcels, scratch), daemon=True).start()
        _serve(parcels, replies)
    finally:
        _leave(scratch)


def _listen(requests: IO[bytes], parcels: queue.SimpleQueue[bytes | None], scratch: Path | None) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            parcels.put(pickle.load(requests))
    parcels.put(None)
    time.sleep(_GRACE_SECONDS)  # The object may be busy for much longer than this.
    _leave(scratch)


def _serve(parcels: queue.SimpleQueue[bytes | None], replies: IO[bytes]) -> None:
    kept = None
    try:
        for parcel in iter(parcels.get, None):
            result = None
            try:
                name, arguments = pickle.loads(parcel)
                if kept is None:
                    kept = pkgutil.resolve_name(name)(*arguments)
                elif name == "close":
                    closing, kept = kept, None
                    closing.close()
                else:
                    result = getattr(kept, name)(*arguments)
            except Exception as error:
                result = portable(error)
            pickle.dump(result, replies)
            replies.flush()
    finally:
        if kept is not None:
            kept.close()


def _leave(scratch: Path | None) -> NoReturn:
    try:
        _kill_descendants(os.getpid())
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        sys.stdout.flush()
    finally:
        os._exit(0)


def _kill_descendants(pid: int) -> None:
    victims: set[psutil.Process] = set()
    while newcomers := set(psutil.Process(pid).children(recursive=True)) - victims:
        for newcomer in newcomers:  # Once all are frozen, none can start another.
            with suppress(psutil.Error):
                newcomer.suspend()
        victims |= newcomers
    for victim in victims:
        with suppress(psutil.Error):
            victim.kill()
    deadline = time.monotonic() + 2
    for victim in victims:
        with suppress(psutil.Error):
            while victim.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)
