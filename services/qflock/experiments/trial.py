"""One run of many, which can be started again until it is finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from qflock.envs.describing import describe
from qflock.envs.making import find_spec
from qflock.job import Job
from qflock.launch.training import resume, train
from qflock.settings.defaults import resolve
from qflock.settings.reading import merge
from qflock.settings.schema import validate
from qflock.store.directory import RunDirectory

ONE_CORE: dict[str, Any] = {"actors": 0, "learner_threads": 1}


def job_for(*layers: Mapping[str, Any]) -> tuple[EnvSpec, Job]:
    """The environment, and the job that `train` would run with these settings."""
    given = merge(*layers)
    spec = find_spec(asked := validate(given))
    return spec, resolve(given, describe(spec, asked))


@dataclass(frozen=True)
class Trial:
    run: RunDirectory
    settings: dict[str, Any]
    spec: EnvSpec | None = None  # An id that the user's script registered is unknown in another process.

    def __call__(self) -> dict[str, Any]:
        """Train it, from its last checkpoint if it has one. Gives the summary."""
        if self.spec:
            gym.registry.setdefault(self.spec.id, self.spec)
        if self.run.identity_file.exists() and not self.run.is_unborn():
            return resume(self.run.path, quiet=True).summary
        return train(out=self.run.path, quiet=True, **self.settings).summary
