"""The Ray actors, and the process that drives them."""

import os
import pickle
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from qflock.errors import BadInput, portable
from qflock.launch.child import ONE_THREAD, Child
from qflock.launch.deaths import Deaths
from qflock.launch.local_ray import join_ray, make_scratch, start_ray
from qflock.machine import memory_bytes
from qflock.rpc.address import LOOPBACK
from qflock.rpc.client import Peer

_PARTING_SECONDS = 10
_ACTOR_BYTES = 200e6  # The least that an actor's process takes.
_ADVICE = ". Its environment may crash or hang (silence_seconds), or memory may have run out"


class Surroundings:
    """The user's folder, import path and variables. Note them before Ray starts, since that changes them."""

    def __init__(self, on_cluster: bool) -> None:
        self._folder, self._import_path = Path.cwd(), list(sys.path)
        self._environment = None if on_cluster else dict(os.environ)

    def enter(self) -> None:
        """Take them on in a worker, as far as its machine has them. A local Ray's own are kept apart."""
        if self._folder.is_dir():
            os.chdir(self._folder)
        if self._environment is None:
            path = [*sys.path, str(self._folder)]
        else:
            path = [*self._import_path, *sys.path]
            os.environ.pop("HOME", None)
        sys.path[:] = dict.fromkeys(path)
        os.environ.update(self._environment or ONE_THREAD)


class RayActor:
    def __init__(self, surroundings: Surroundings) -> None:
        surroundings.enter()

    def work(self, learner: Peer, replay: Peer, parcel: bytes | None) -> Exception | None:
        from qflock.actor.client import Client

        try:
            with closing(Client(learner, replay, pickle.loads(parcel) if parcel else None)) as client:
                client.work() if parcel else client.serve()
        except Exception as error:  # Ray would wrap it in one of its own.
            return portable(error)
        return None


class Flock:
    def __init__(self, scratch: Path, count: int, ray_address: str | None) -> None:
        surroundings = Surroundings(on_cluster=bool(ray_address))
        self._host = join_ray(ray_address, count) if ray_address else LOOPBACK
        if not ray_address:
            start_ray(scratch)
        import ray

        # On a cluster each takes a CPU, so that it shares the nodes fairly, and an autoscaler sees the need.
        remote: Any = ray.remote(num_cpus=int(bool(ray_address)), scheduling_strategy="SPREAD")(RayActor)
        self._hatch = partial(remote.remote, surroundings)
        self._actors = [self._hatch() for _ in range(count)]

    def host(self) -> str:
        """This machine's address, as the actors can reach it."""
        return self._host

    def work(self, learner: Peer, replay: Peer, parcel: bytes | None, most_deaths: float) -> None:
        """Keep the actors at work, replacing any that die.

        With a `parcel`, which holds the environment's maker, they do one job. Without, they do any that come.
        """
        import ray

        deaths = [Deaths(most_deaths) for _ in self._actors]
        working = {actor.work.remote(learner, replay, parcel): place for place, actor in enumerate(self._actors)}
        while True:
            (done,), _ = ray.wait(list(working))
            place = working.pop(done)
            try:
                error = ray.get(done)
                break
            except ray.exceptions.RayError:
                deaths[place].note("an actor's process died", _ADVICE)
                time.sleep(0.1)
                self._actors[place] = self._hatch()
                working[self._actors[place].work.remote(learner, replay, parcel)] = place
        if error:
            raise error
        if working:  # The job is over. Those that never found a CPU do not know.
            ray.wait(list(working), num_returns=len(working), timeout=_PARTING_SECONDS)

    def close(self) -> None:
        """Ray holds nothing of value, so its processes are left to be killed with this one."""


def start_flock(count: int, ray_address: str | None = None) -> Child:
    if not ray_address and (needed := count * _ACTOR_BYTES) > (memory := memory_bytes()):
        raise BadInput(
            f"actors: {count} need at least {needed / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f} GB"
        )
    scratch = make_scratch()
    return Child("Ray", f"{__name__}:Flock", scratch, count, ray_address, scratch=scratch)
