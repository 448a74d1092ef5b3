"""Collects experience. It knows nothing of where weights come from or where chunks go."""

import math
import time
from collections.abc import Iterator

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock.arrays import Array, Weights
from qflock.envs.lanes import Lanes
from qflock.experience.chunk import Chunk, Counters, Rows, ends_episode
from qflock.job import Job
from qflock.methods import Network
from qflock.methods.exploration import epsilon_greedy, epsilons, sample
from qflock.methods.fixed_policy import acting_policy
from qflock.seeds import Use, draw_seeds, stream


class Actor:
    def __init__(self, spec: EnvSpec, job: Job, subscription: int) -> None:
        self._settings = settings = job.settings
        self._lanes = Lanes(spec, job, settings.envs_per_actor)
        self._q = job.q_function()
        if isinstance(self._q, Network):
            self._q.hurry()
        self._fixed = acting_policy(job)
        self._by_episode = bool(settings.episodes or settings.log_every_episodes)
        self._weights_version, self._needs_reset = 0, True
        self._returns = np.zeros(settings.envs_per_actor)
        self._lengths = np.zeros(settings.envs_per_actor, np.int64)
        self.rejoin(subscription)

    def rejoin(self, subscription: int) -> None:
        """Go on under another subscription.

        Episodes carry on too, unless an error has broken them. If each fault began them anew, long ones might not end.
        """
        self._subscription, self._sequence = subscription, 0
        self._needs_reset |= self._lanes.broken
        self._rng = stream(self._settings.seed, Use.ACTOR, subscription)
        self._pending: list[tuple[Array, Rows]] = []  # rows since the last chunk, with their lanes
        self.counters = Counters()

    def load(self, version: int, weights: Weights) -> None:
        self._q.load(weights)
        self._weights_version = version

    def collect(
        self, position: int, steps: int, episodes: int = 0, patience_seconds: float = math.inf
    ) -> Iterator[Chunk]:
        """Take exactly `steps` steps, as one chunk.

        It is cut short if it outlasts the patience, or at an episode's end if the learner counts those.
        """
        end, due = position + steps, time.perf_counter() + patience_seconds
        while position < end:
            lanes = self._lanes.all[: end - position]
            self._step(lanes, epsilons(self._settings, position, episodes)[lanes])
            position += len(lanes)
            counted = self._by_episode and self.counters.episode_returns
            if position == end or counted or time.perf_counter() > due:
                yield self._flush()
                due = time.perf_counter() + patience_seconds

    def _step(self, lanes: Array, epsilon: Array) -> None:
        if self._needs_reset:
            self._pending.append((self._lanes.all, self._lanes.reset(draw_seeds(self._rng, len(self._returns)))))
            self._returns[:] = self._lengths[:] = 0
        self._needs_reset = len(lanes) < len(self._returns)

        started = time.perf_counter()
        stacks, allowed = self._lanes.stacks[: len(lanes)], self._lanes.masks[: len(lanes)]
        if self._fixed:
            chances = self._fixed(stacks[:, -1], allowed)
        else:
            values = self._values(stacks) if epsilon.min() < 1 else np.zeros(allowed.shape)
            chances = epsilon_greedy(values, allowed, epsilon)
        actions, probabilities = sample(chances, self._rng)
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
            for key, value in self._lanes.infos:
                self.counters.info_keys.append(key)
                self.counters.info_values.append(value)
            self._returns[ended] = self._lengths[ended] = 0

    def _values(self, stacks: Array) -> Array:
        if self._settings.noisy and isinstance(self._q, Network):
            self._q.shake(self._rng)
        return self._q(stacks)

    def _flush(self) -> Chunk:
        lanes, rows = Rows.by_lane(self._pending)
        lane_rows = np.bincount(lanes, minlength=len(self._returns))
        chunk = Chunk(self._subscription, self._sequence, self._weights_version, lane_rows, rows, self.counters)
        self._sequence += 1
        self._pending, self.counters = [], Counters()
        return chunk

    def close(self) -> None:
        self._lanes.close()
