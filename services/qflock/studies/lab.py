"""What a study works with: a folder, seeds, and processes that take its tasks side by side."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from qflock.launch.child import Child
from qflock.seeds import draw_seeds
from qflock.studies import Results

type Task = Callable[[], Results]
_LINE_SECONDS = 10.0


class Worker:
    """Lives in a child process."""

    def __init__(self) -> None:
        # Studies provoke singular systems and cycles on purpose, and report them in their results.
        logging.getLogger("qflock.methods").setLevel(logging.ERROR)

    def do(self, task: Task) -> Results:
        return task()

    def close(self) -> None:
        """It holds nothing."""


class Lab:
    def __init__(self, folder: Path, seed: int, workers: int, quiet: bool) -> None:
        """With no workers, tasks run in this process."""
        self.folder, self._seed, self._workers = folder, seed, workers
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._children: list[Child] = []

    def seeds(self, count: int) -> list[int]:
        """Seeds for runs. Those of two study seeds are unrelated, and asking for more keeps the first."""
        rng = np.random.default_rng(self._seed)
        return [draw_seeds(rng, 1)[0] for _ in range(count)]

    def run(self, title: str, tasks: Iterable[Task], gauge: Callable[[], float] | None = None) -> list[Results]:
        """Each task's result, in order. `gauge` gives the share that is done, where tasks are few and long."""
        if not (tasks := list(tasks)):
            return []
        results: dict[int, Results] = {}
        with self._showing(title) as show:
            for finished in self._finishing(tasks):
                results |= finished
                show(gauge() if gauge else len(results) / len(tasks))
        return [results[index] for index in range(len(tasks))]

    def _finishing(self, tasks: Sequence[Task]) -> Iterator[dict[int, Results]]:
        """Yields whichever results have come in, at least once a second if there are workers."""
        if not self._workers:
            yield from ({index: task()} for index, task in enumerate(tasks))
            return
        while len(self._children) < min(self._workers, len(tasks)):
            self._children.append(Child("a worker of the study", f"{__name__}:Worker"))
        waiting, idle = deque(enumerate(tasks)), list(self._children)
        busy: dict[Future[Any], tuple[int, Child]] = {}
        while waiting or busy:
            while waiting and idle:
                (index, task), child = waiting.popleft(), idle.pop()
                busy[child.call("do", task)] = index, child
            finished = {}
            for future in wait(busy, 1, FIRST_COMPLETED).done:
                index, child = busy.pop(future)
                finished[index] = future.result()
                idle.append(child)
            yield finished

    @contextmanager
    def _showing(self, title: str) -> Iterator[Callable[[float], None]]:
        """Yields the function to call with the share that is done: a bar on a terminal, plain lines otherwise."""
        console = self._console
        if not console.quiet and (console.is_terminal or console.is_jupyter):
            columns = (TextColumn(title, markup=False), BarColumn(None), TaskProgressColumn(), TimeElapsedColumn())
            with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
                task = bar.add_task(title, total=1)
                yield lambda share: bar.update(task, completed=share)
            return

        started = printed_at = time.monotonic()
        console.print(title, soft_wrap=True)

        def show(share: float) -> None:
            nonlocal printed_at
            if (now := time.monotonic()) > printed_at + _LINE_SECONDS:
                console.print(f"{share:.0%} after {timedelta(seconds=round(now - started))}", soft_wrap=True)
                printed_at = now

        yield show

    def close(self) -> None:
        for child in self._children:
            child.dismiss()
        for child in self._children:
            child.close()
