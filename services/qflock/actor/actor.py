"""Collects experience. It knows nothing of where weights come from or where chunks go."""

import math
import time
from collections.abc import Iterator

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock import methods
from qflock.arrays import Array, Weights
from qflock.envs.lanes import Lanes
from qflock.experience.chunk import Chunk, Counters, Rows, ends_episode
from qflock.job import Job
from qflock.methods.exploration import epsilon_greedy, epsilons
from qflock.seeds import Use, draw_seeds, stream


class Actor:
    def __init__(self, spec: EnvSpec, job: Job, subscription: int) -> None:
        self._settings = settings = job.settings
        self._subscription = subscription
        self._rng = stream(settings.seed, Use.ACTOR, subscription)
        self._lanes = Lanes(spec, job, settings.envs_per_actor)
        self._q = methods.find(settings.algo).q_function(job)
        self._weights_version = self._sequence = 0
        self._needs_reset = True
        self._returns = np.zeros(settings.envs_per_actor)
        self._lengths = np.zeros(settings.envs_per_actor, np.int64)
        self._pending: list[tuple[Array, Rows]] = []  # rows since the last chunk, with their lanes
        self.counters = Counters()

    def load(self, version: int, weights: Weights) -> None:
        self._q.load(weights)
        self._weights_version = version

    def collect(self, position: int, steps: int, patience_seconds: float = math.inf) -> Iterator[Chunk]:
        """Take exactly `steps` steps. They make one chunk, or several if they outlast the patience."""
        end, due = position + steps, time.perf_counter() + patience_seconds
        while position < end:
            lanes = self._lanes.all[: end - position]
            self._step(lanes, epsilons(self._settings, position)[lanes])
            position += len(lanes)
            if position == end or time.perf_counter() > due:
                yield self._flush()
                due = time.perf_counter() + patience_seconds

    def _step(self, lanes: Array, epsilon: Array) -> None:
        if self._needs_reset:
            self._pending.append(
                (self._lanes.all, self._lanes.reset(draw_seeds(self._rng, len(self._returns))))
            )
            self._returns[:] = self._lengths[:] = 0
        self._needs_reset = len(lanes) < len(self._returns)

        started = time.perf_counter()
        stacks, allowed = self._lanes.stacks[: len(lanes)], self._lanes.masks[: len(lanes)]
        values = self._q(stacks) if epsilon.min() < 1 else np.zeros(allowed.shape)
        actions, probabilities = epsilon_greedy(values, allowed, epsilon, self._rng)
        chosen = time.perf_counter()
        arrivals, starts = self._lanes.step(lanes, actions)
        self.counters.acting_seconds += chosen - started
        self.counters.stepping_seconds += time.perf_counter() - chosen

        arrivals.events["probability"] = probabilities
        self._pending.append((lanes, arrivals))
        self._returns[lanes] += arrivals.events["reward"]
        self._lengths[lanes] += 1
        if starts:
            ended = lanes[ends_episode(arrivals.events)]
            self._pending.append((ended, starts))
            self.counters.episode_returns += self._returns[ended].tolist()
            self.counters.episode_lengths += self._lengths[ended].tolist()
            self._returns[ended] = self._lengths[ended] = 0

    def _flush(self) -> Chunk:
        lanes = np.concatenate([lanes for lanes, _ in self._pending])
        rows = Rows.join([rows for _, rows in self._pending]).select(np.argsort(lanes, kind="stable"))
        lane_rows = np.bincount(lanes, minlength=len(self._returns))
        chunk = Chunk(
            self._subscription, self._sequence, self._weights_version, lane_rows, rows, self.counters
        )
        self._sequence += 1
        self._pending, self.counters = [], Counters()
        return chunk

    def close(self) -> None:
        self._lanes.close()
