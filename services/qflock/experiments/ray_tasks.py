"""Runs functions as Ray tasks, so many at a time, on nodes that can see the folder that they write to."""

import logging
import os
import pickle
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from qflock.errors import RunFailed, explain
from qflock.launch.flock import Surroundings
from qflock.launch.local_ray import join_ray, start_ray

_RETRIES = 2  # of a task whose process or node dies
logger = logging.getLogger(__name__)


class Blind(NamedTuple):
    """A node that does not share the folder."""

    node: str
    host: str


class News(NamedTuple):
    ended: dict[int, str | None]  # by each task's number: its error, if it had one
    running: list[int]


def _attempt(surroundings: Surroundings, beacon: Path, parcel: bytes) -> Blind | str | None:
    import ray

    if not beacon.exists():
        return Blind(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address())
    try:
        surroundings.enter()  # The parcel may need the user's modules.
        pickle.loads(parcel)()
    except Exception as error:
        return explain(error)
    return None


class RayTasks:
    """Lives in a child process. `beacon` is a new file in the folder, and each parcel is a pickled function."""

    def __init__(self, scratch: Path, address: str | None, workers: int, beacon: Path, parcels: list[bytes]) -> None:
        self._surroundings = Surroundings(on_cluster=bool(address))
        os.environ.update(RAY_DEDUP_LOGS="0", RAY_COLOR_PREFIX="0")  # What the tasks print is passed on plainly.
        if address:
            join_ray(address, 1)
        else:
            start_ray(scratch)
        import ray

        self._task: Any = ray.remote(num_cpus=int(bool(address)), max_retries=_RETRIES)(_attempt)
        self._workers, self._beacon, self._parcels = workers, beacon, parcels
        self._waiting = deque(range(len(parcels)))
        self._running: dict[Any, int] = {}
        self._blind: set[str] = set()

    def advance(self) -> News:
        """Start what there is room for, and wait up to a second for a task to end."""
        import ray

        elsewhere = {"ray.io/node-id": f"!in({','.join(self._blind)})"} if self._blind else None
        while self._waiting and len(self._running) < self._workers:
            number, task = self._waiting.popleft(), self._task.options(label_selector=elsewhere)
            self._running[task.remote(self._surroundings, self._beacon, self._parcels[number])] = number
        ended = {}
        for reference in ray.wait(list(self._running), timeout=1)[0]:
            number = self._running.pop(reference)
            try:
                outcome = ray.get(reference)
            except ray.exceptions.WorkerCrashedError:
                outcome = (
                    f"its process died {_RETRIES + 1} times. The environment may crash, or memory may have run out"
                )
            except ray.exceptions.RayError as error:
                outcome = f"Ray lost it: {error}"
            if isinstance(outcome, Blind):
                self._shun(outcome)
                self._waiting.appendleft(number)
            else:
                ended[number] = outcome
        return News(ended, list(self._running.values()))

    def _shun(self, blind: Blind) -> None:
        import ray

        if blind.node in self._blind:
            return
        self._blind.add(blind.node)
        folder = self._beacon.parent
        if {node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")} <= self._blind:
            raise RunFailed(f"out: no node that has a CPU can see {folder}. Put it on a file system that they share")
        logger.warning(
            "The node %s cannot see %s, so it gets no runs. Share that folder to use it.", blind.host, folder
        )

    def close(self) -> None:
        """Ray's processes are killed with this one, and a cluster ends the tasks of a driver that has gone."""
