"""A run without its directory: qflock's own actor and method, taking turns in memory.

It learns what `qflock.train` does in lock-step, and starts in milliseconds, which a grid of thousands of runs needs.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock import methods
from qflock.actor.actor import Actor
from qflock.arrays import Array
from qflock.experience.chunk import Chunk, subscription_id
from qflock.experiments.trial import job_for
from qflock.job import Job
from qflock.problems.truth import Truth, find_truth


class Rig:
    def __init__(self, spec: EnvSpec, job: Job, method: methods.Method) -> None:
        self.spec, self.job, self.method = spec, job, method
        self.steps = self.episodes = 0

    def collect(self) -> Iterator[Chunk]:
        """The run's experience. In control, each chunk is collected with the weights that the method then has."""
        settings, steps, episodes = self.job.settings, 0, 0
        with closing(Actor(self.spec, self.job, subscription_id(1, 0))) as actor:
            actor.load(0, self.method.weights())
            while left := min(settings.steps, self.method.horizon() or settings.steps) - steps:
                for chunk in actor.collect(steps, min(left, settings.envs_per_actor * settings.chunk_length), episodes):
                    steps, episodes = steps + chunk.steps, episodes + chunk.episodes
                    yield chunk
                    if settings.episodes and episodes >= settings.episodes:
                        return
                    if not self.job.predicts:
                        actor.load(0, self.method.weights())

    def learning(self, chunks: Iterable[Chunk] | None = None) -> Iterator[bool]:
        """Learn from these chunks, or from new ones. Yields False after each, and True after each batch iteration."""
        settings = self.job.settings
        for chunk in self.collect() if chunks is None else chunks:
            self.steps, self.episodes = self.steps + chunk.steps, self.episodes + chunk.episodes
            self.method.learn(chunk, self.steps)
            last = self.steps >= settings.steps or self.episodes >= (settings.episodes or np.inf)
            yield from (True for _ in self.method.iterations(last))
            yield False

    def learn(self, chunks: Iterable[Chunk] | None = None) -> None:
        for _ in self.learning(chunks):
            pass

    @cached_property
    def truth(self) -> Truth:
        truth = find_truth(self.job)
        assert truth, "the problem must know its model"
        return truth

    def values(self) -> Array:
        """What has been learned of a finite problem: [states, heads]"""
        return self.truth.estimates(self.method.weights())

    def error(self) -> float:
        """The RMS distance from the true values."""
        return self.truth.errors(self.method.weights())["value_error"]


@contextmanager
def rigged(*layers: Mapping[str, Any]) -> Iterator[Rig]:
    spec, job = job_for(*layers)
    with methods.find(job.settings.algo).method(job) as method:
        yield Rig(spec, job, method)


def recorded(*layers: Mapping[str, Any]) -> list[Chunk]:
    """A fixed policy's experience, which any number of methods can then learn from."""
    with rigged(*layers) as rig:
        return list(rig.collect())


def rms(differences: Array) -> Any:
    """Along the last axis."""
    return np.sqrt(np.mean(np.square(differences), -1))
