"""One run of many, which can be started again until it is finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from qflock.job import Job
from qflock.launch.planning import plan
from qflock.launch.training import resume, train
from qflock.settings.reading import merge
from qflock.store.directory import RunDirectory

ONE_CORE: dict[str, Any] = {"actors": 0, "learner_threads": 1}


def job_for(*layers: Mapping[str, Any]) -> tuple[EnvSpec, Job]:
    """The environment, and the job that `train` would run with these settings."""
    return plan(merge(*layers))


@dataclass(frozen=True)
class Trial:
    run: RunDirectory
    settings: dict[str, Any]
    spec: EnvSpec | None = None  # An id that the user's script registered is unknown in another process.

    def __call__(self) -> dict[str, Any]:
        """Train it, from its last checkpoint if it has one. Gives the summary."""
        if self.spec:
            gym.registry.setdefault(self.spec.id, self.spec)
        if self.settings.get("algo", "dqn") == "dqn":  # Or only a worker's first run would be charged for it.
            import_module("qflock.methods.deep.dqn")
        if self.run.identity_file.exists() and not self.run.is_unborn():
            return resume(self.run.path, quiet=True).summary
        return train(out=self.run.path, quiet=True, **self.settings).summary
