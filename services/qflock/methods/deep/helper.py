"""A second thread for the learner. One operation on a small minibatch splits badly, so it takes whole jobs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial

_LEAD = 2  # items


class Helper:
    """Without a `thread`, each job is done when its result is asked for."""

    def __init__(self, thread: Executor | None = None) -> None:
        self.thread = thread

    def start[Result](self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Gives a way to get the result. A job that the thread has not begun by then is taken back."""
        if not self.thread:
            return job
        future = self.thread.submit(job)
        return lambda: job() if future.cancel() else future.result()

    def ahead[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `map`, but the next results are made while one is in use."""
        results: deque[Callable[[], Result]] = deque()
        for item in items:
            job = partial(function, item)
            results.append(self.start(job) if results else job)
            if len(results) == _LEAD:
                yield results.popleft()()
        while results:
            yield results.popleft()()
