"""Many environments side by side, each restarted as soon as its episode ends."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock.arrays import Array
from qflock.envs.atari import AtariSimulator
from qflock.envs.generic import GymSimulator
from qflock.envs.making import blaming_the_environment
from qflock.experience.chunk import Rows, ends_episode
from qflock.job import Job


class Simulator(Protocol):
    infos: Sequence[tuple[str, float]]  # the chosen `info` values of the episodes that the last step ended

    def reset(self, seeds: Sequence[int]) -> Rows:
        """Start an episode in as many of the first lanes as there are seeds. Actors give one for each."""

    def step(self, lanes: Array, actions: Array) -> tuple[Rows, Rows | None]:
        """The row that each of `lanes` arrives at, and the first rows of any episodes that then start.

        A lane that is left out must be reset before it is stepped again.
        """

    def close(self) -> None: ...


type SimulatorMaker = Callable[[EnvSpec, Job, int], Simulator]


def simulate(spec: EnvSpec, job: Job, count: int, apart: bool = False) -> Simulator:
    return AtariSimulator(spec, job.settings, count, apart) if job.task.atari else GymSimulator(spec, job, count)


def simulate_apart(spec: EnvSpec, job: Job, count: int) -> Simulator:
    """For evaluations: Atari games use every core, and those that are over cost nothing."""
    return simulate(spec, job, count, apart=True)


class Lanes:
    """A simulator, with what the policy needs of each lane: its newest observations and its mask."""

    def __init__(self, spec: EnvSpec, job: Job, count: int, maker: SimulatorMaker = simulate) -> None:
        self._make = partial(maker, spec, job, count)
        self._simulator = self._make()
        self.broken = False  # True during each call, and so after one that raised.
        self.all = np.arange(count)
        self.stacks = np.zeros((count, job.settings.frame_stack, job.layout.width), np.uint8)
        self.masks = np.ones((count, job.actions.count), bool)

    def reset(self, seeds: Sequence[int]) -> Rows:
        """If the environments have raised an error, they are made anew."""
        if self.broken:
            with suppress(Exception):  # The error that broke them is the one to report.
                self._simulator.close()
            self._simulator = self._make()
        self.broken = True
        with blaming_the_environment():
            starts = self._simulator.reset(seeds)
        self.broken = False
        self._show(self.all[: len(seeds)], starts, fresh=True)
        return starts

    def step(self, lanes: Array, actions: Array) -> tuple[Rows, Rows | None]:
        self.broken = True
        with blaming_the_environment():
            arrivals, starts = self._simulator.step(lanes, actions)
        self.broken = False
        self._show(lanes, arrivals, fresh=False)
        if starts:
            self._show(lanes[ends_episode(arrivals.events)], starts, fresh=True)
        return arrivals, starts

    @property
    def infos(self) -> Sequence[tuple[str, float]]:
        return self._simulator.infos

    def _show(self, lanes: Array, rows: Rows, fresh: bool) -> None:
        if self.stacks.shape[1] > 1:
            self.stacks[lanes, :-1] = 0 if fresh else self.stacks[lanes, 1:]
        self.stacks[lanes, -1] = rows.observations
        self.masks[lanes] = rows.masks

    def close(self) -> None:
        with blaming_the_environment():
            self._simulator.close()
