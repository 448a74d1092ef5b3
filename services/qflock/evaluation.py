"""Scores frozen weights on environments of their own."""

import math

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock import methods
from qflock.arrays import Array, Weights
from qflock.envs.lanes import Lanes
from qflock.experience.chunk import ends_episode
from qflock.job import Job
from qflock.methods.exploration import epsilon_greedy, greedy
from qflock.seeds import draw_seeds


class Evaluator:
    """Plays in waves of one episode a lane, so that short episodes count no more than long ones."""

    def __init__(self, spec: EnvSpec, job: Job, episodes: int) -> None:
        self._episodes = episodes
        self._waves = math.ceil(episodes / job.settings.envs_per_actor)
        self._lanes = Lanes(spec, job, math.ceil(episodes / self._waves))
        self._q = methods.find(job.settings.algo).q_function(job)
        self._most_steps = job.settings.eval.max_episode_steps

    def returns(self, weights: Weights, rng: np.random.Generator, epsilon: float) -> list[float]:
        """The raw return of each whole episode."""
        self._q.load(weights)
        returns: list[float] = []
        for seeds in np.split(np.array(draw_seeds(rng, self._waves * len(self._lanes.all))), self._waves):
            self._lanes.reset(seeds.tolist())
            returns += self._play(self._lanes.all[: self._episodes - len(returns)], rng, epsilon).tolist()
        return returns

    def _play(self, playing: Array, rng: np.random.Generator, epsilon: float) -> Array:
        returns = np.zeros(len(playing))
        for _ in range(self._most_steps):
            values, allowed = self._q(self._lanes.stacks[playing]), self._lanes.masks[playing]
            if epsilon:
                actions, _ = epsilon_greedy(values, allowed, np.full(len(playing), epsilon), rng)
            else:
                actions = greedy(values, allowed)
            arrivals, _ = self._lanes.step(playing, actions)
            returns[playing] += arrivals.events["reward"]
            playing = playing[~ends_episode(arrivals.events)]
            if not len(playing):
                break
        return returns

    def close(self) -> None:
        self._lanes.close()
