"""The Ray actors, and the process that drives them."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from qflock.errors import RunFailed
from qflock.launch.local_ray import start_ray


class RayActor:
    def __init__(self, folder: Path, import_path: list[str], environment: dict[str, str]) -> None:
        """Take on the user's surroundings, which Ray's own processes are kept out of."""
        os.chdir(folder)
        sys.path[:0] = import_path
        del os.environ["HOME"]
        os.environ.update(environment)

    def work(self, learner_address: str, replay_address: str, parcel: bytes) -> None:
        from qflock.actor.client import work

        work(learner_address, replay_address, *pickle.loads(parcel))


class Flock:
    def __init__(self, scratch: Path, count: int) -> None:
        surroundings = (Path.cwd(), list(sys.path), dict(os.environ))
        start_ray(scratch)
        import ray

        remote: Any = ray.remote(num_cpus=0)(RayActor)
        self._actors = [remote.remote(*surroundings) for _ in range(count)]

    def work(self, learner_address: str, replay_address: str, parcel: bytes) -> None:
        """Returns when the learner has dismissed every actor. `parcel` holds the environment's maker."""
        import ray

        working = [actor.work.remote(learner_address, replay_address, parcel) for actor in self._actors]
        while working:
            done, working = ray.wait(working)
            try:
                ray.get(done)
            except ray.exceptions.RayActorError as error:
                raise RunFailed(
                    "an actor's process died. Its environment may have crashed, or memory may have run out"
                ) from error

    def close(self) -> None:
        """Ray holds nothing of value, so its processes are left to be killed with this one."""
