"""Scores frozen weights on environments of their own."""

import logging
import math
import sys

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock.arrays import Array, Weights
from qflock.envs.lanes import Lanes, SimulatorMaker, simulate_apart
from qflock.experience.chunk import ends_episode
from qflock.job import Job
from qflock.methods.exploration import epsilon_greedy, greedy, sample
from qflock.methods.fixed_policy import fixed_policy
from qflock.seeds import draw_seeds

_MOST_STEPS = 10_000
logger = logging.getLogger(__name__)


class Evaluator:
    """Plays in waves of one episode a lane, so that short episodes count no more than long ones."""

    def __init__(self, spec: EnvSpec, job: Job, episodes: int, maker: SimulatorMaker = simulate_apart) -> None:
        self._episodes, self._trials = episodes, job.settings.eval.trial_episodes
        self._lanes = Lanes(spec, job, math.ceil(episodes / math.ceil(episodes / job.settings.eval.envs)), maker)
        self._q = job.q_function()
        self._predicted = fixed_policy(job, "policy") if job.predicts else None
        limited = job.settings.max_episode_steps or spec.max_episode_steps or job.task.atari
        self._most_steps = job.settings.eval.max_episode_steps or (sys.maxsize if limited else _MOST_STEPS)
        self._has_cut = False

    def returns(
        self, weights: Weights, rng: np.random.Generator, epsilon: float, goal: float | None = None
    ) -> list[float]:
        """The raw return of each whole episode. If no trial episode reaches the `goal`, those are all."""
        self._q.load(weights)
        if goal is not None and 0 < self._trials < self._episodes:
            trials = self._waves(self._trials, rng, epsilon)
            if max(trials) < goal:
                return trials
        return self._waves(self._episodes, rng, epsilon)

    def _waves(self, episodes: int, rng: np.random.Generator, epsilon: float) -> list[float]:
        returns: list[float] = []
        waves = math.ceil(episodes / len(self._lanes.all))
        for seeds in np.split(np.array(draw_seeds(rng, waves * len(self._lanes.all))), waves):
            playing = self._lanes.all[: episodes - len(returns)]
            self._lanes.reset(seeds[playing].tolist())
            returns += self._play(playing, rng, epsilon).tolist()
        return returns

    def _play(self, playing: Array, rng: np.random.Generator, epsilon: float) -> Array:
        returns = np.zeros(len(playing))
        for _ in range(self._most_steps):
            stacks, allowed = self._lanes.stacks[playing], self._lanes.masks[playing]
            if self._predicted:
                actions, _ = sample(self._predicted(stacks[:, -1], allowed), rng)
            elif epsilon:
                actions, _ = sample(epsilon_greedy(self._q(stacks), allowed, np.full(len(playing), epsilon)), rng)
            else:
                actions = greedy(self._q(stacks), allowed)
            arrivals, _ = self._lanes.step(playing, actions)
            returns[playing] += arrivals.events["reward"]
            playing = playing[~ends_episode(arrivals.events)]
            if not len(playing):
                return returns
        if not self._has_cut:
            self._has_cut = True
            logger.warning("An evaluation episode was cut at %d steps (eval.max_episode_steps).", self._most_steps)
        return returns

    def close(self) -> None:
        self._lanes.close()
