"""Real `qflock serve` processes and a real Redis, on loopback or each on a host of its own."""

import os
import secrets
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import psutil
import redis

from network import network
from qflock import status
from qflock.access import Access
from qflock.errors import RunFailed
from qflock.rpc.address import Address
from qflock.rpc.client import LEARNER, Peer
from qflock.store.directory import RunDirectory
from redis_server import PROGRAM, free_port
from support import QFLOCK, TESTS, eventually


class Fleet:
    """A role is `redis`, `replay`, or any name that starts with `learner` or `actor`."""

    def __init__(self, folder, hosts):
        self.folder, self.hosts = folder, hosts
        self.run = RunDirectory(folder / "run")
        self.secrets = {"QFLOCK_TOKEN": secrets.token_hex(16), "QFLOCK_REDIS_PASSWORD": secrets.token_hex(16)}
        self.environment = os.environ | self.secrets | {"PYTHONPATH": str(TESTS), "TEST_FOLDER": str(folder)}
        self.access = Access(self.secrets["QFLOCK_TOKEN"])
        self.processes, self._commands, self._ports = {}, {}, defaultdict(free_port)
        self._socket = f"/tmp/fleet-{secrets.token_hex(6)}.sock"  # The folder's own path may be too long for one.
        self.redis = redis.from_url(f"unix://{self._socket}", password=self.secrets["QFLOCK_REDIS_PASSWORD"])

    def address(self, role):
        return Address(role if self.hosts else "127.0.0.1", self._ports[role])

    def _usual(self, role):
        address = self.address(role)
        listen = ["--listen", address._replace(host="0.0.0.0") if self.hosts else address]
        if role == "redis":
            keeping = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--dir", self.folder]
            guard = ["--bind", listen[1].host, "--requirepass", self.secrets["QFLOCK_REDIS_PASSWORD"]]
            return [PROGRAM, "--port", address.port, "--unixsocket", self._socket, *keeping, *guard]
        if role == "replay":
            return ["serve", "replay", *listen, "--redis", f"redis://{self.address('redis')}"]
        replay = ["--replay", self.address("replay")]
        if role.startswith("learner"):
            return ["serve", "learner", *listen, *replay, "--out", "run"]
        return ["serve", "actor", *replay, "--learner", self.address("learner")]

    def start(self, role, *arguments, program=(QFLOCK,), env=None):
        """A later argument overrides a usual one."""
        command = [*map(str, [*program * (role != "redis"), *self._usual(role), *arguments])]
        if self.hosts:
            command = self.hosts[role].command(*command, cwd=self.folder)
        self._commands[role] = (command, self.environment | (env or {}))
        return self.restart(role)

    def restart(self, role):
        command, environment = self._commands[role]
        if self.hosts:
            self.hosts[role].set_listed(True)
        with (self.folder / f"{role}.log").open("a") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        self.processes[role] = process
        return process

    def stop(self, role, number=signal.SIGKILL):
        self.processes[role].send_signal(number)
        return self.wait(role)

    def wait(self, role, seconds=180):
        return self.processes[role].wait(seconds)

    def log(self, role):
        return (self.folder / f"{role}.log").read_text()

    def inside(self, role):
        return self.hosts[role].inside() if self.hosts else nullcontext()

    def status(self, role="learner"):
        """Empty while the learner does not answer."""
        if self.hosts:
            return status.of_directory(self.run.path) if self.run.metrics_file.exists() else {}
        with suppress(RunFailed):
            return status.of_learner(Peer(LEARNER, self.address(role), self.access))
        return {}

    def until(self, condition, role="learner"):
        def met():
            assert self.processes[role].poll() is None, self.log(role)
            found = self.status(role)
            return "steps" in found and condition(found) and found

        return eventually(met)

    def advance(self, steps=500):
        """Wait until the learner has consumed so many more."""
        before = self.until(lambda found: True)["steps"]
        return self.until(lambda found: found["steps"] >= before + steps)

    def family(self, role):
        parent = psutil.Process(self.processes[role].pid)
        return [parent, *parent.children(recursive=True)]

    def close(self):
        for role in self.processes:
            self.stop(role)
        self.redis.close()
        with suppress(FileNotFoundError):
            os.unlink(self._socket)  # noqa: PTH108


@contextmanager
def fleet_in(folder, *hosts):
    """With `hosts`, each of those roles gets a network namespace."""
    with ExitStack() as stack:
        fleet = Fleet(folder, stack.enter_context(network(*hosts)) if hosts else None)
        stack.callback(fleet.close)
        yield fleet


def job_arguments(env="probes:Stamp-v0", pause=0.001, **settings):
    """For `serve learner`. By default a job that is light on the processor, and starts without torch."""
    usual = {"steps": 10**9, "envs_per_actor": 4, "chunk_length": 4, "eval.episodes": 0, "log_every_steps": 200}
    if settings.get("algo", "q-learning") != "dqn":
        usual |= {"algo": "q-learning", "features": "{kind: aggregate, bins: 2}"}
    if pause:
        usual["wrappers"] = f"[probes:Paced: {{seconds: {pause}}}]"
    return [env, *(part for key, value in (usual | settings).items() for part in ("--set", f"{key}={value}"))]
