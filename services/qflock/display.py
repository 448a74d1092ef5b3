"""Shows a run's progress on standard error: a bar on a terminal, plain lines otherwise."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LINE_SECONDS = 5.0
_SPEED_SECONDS = 10.0


class Caption:
    """Words for a status, with the speed of the last few seconds."""

    def __init__(self, total: int, steps: int) -> None:
        self._total = total
        self._marks = deque([(time.monotonic(), steps)])

    def __call__(self, status: dict[str, Any]) -> str:
        now, steps = time.monotonic(), status["steps"]
        if steps == self._marks[0][1] and len(self._marks) == 1:
            self._marks[0] = (now, steps)
            return "scoring the policy" if status.get("scoring") else "starting"
        if steps > self._marks[-1][1]:
            self._marks.append((now, steps))
        while len(self._marks) > 2 and self._marks[1][0] < now - _SPEED_SECONDS:
            self._marks.popleft()
        then, before = self._marks[0]
        speed = (steps - before) / (now - then)
        parts = [f"{steps:,}/{self._total:,}"]
        for label, key in (
            ("return", "episode_return"),
            ("eval", "eval_return"),
            ("value error", "value_error"),
        ):
            if key in status:
                parts.append(f"{label} {status[key]:.4g}")
        left = timedelta(seconds=round(min(max(0, self._total - steps) / speed, 1e9)))
        return "  ".join(
            [
                *parts,
                f"{speed:,.{0 if speed >= 10 else 1}f} steps/s",
                "scoring the policy" if status.get("scoring") else f"{left} left",
            ]
        )


@contextmanager
def showing(title: str, total: int, steps: int, quiet: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields the function to call with each new status."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
    caption = Caption(total, steps)
    console.print(title, soft_wrap=True)
    if not quiet and (console.is_terminal or console.is_jupyter):
        columns = (BarColumn(None), TextColumn("{task.description}", markup=False))
        with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
            task = bar.add_task("starting", total=total, completed=steps)
            yield lambda status: bar.update(task, completed=status["steps"], description=caption(status))
        return

    printed_at = time.monotonic()

    def show(status: dict[str, Any]) -> None:
        nonlocal printed_at
        line = caption(status)
        if "scoring" in status or time.monotonic() > printed_at + _LINE_SECONDS:
            console.print(line, soft_wrap=True)
            printed_at = time.monotonic()

    yield show
