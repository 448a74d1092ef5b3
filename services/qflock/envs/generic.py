"""Steps any Gymnasium environments, one after another."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock.arrays import Array
from qflock.envs.making import Env, make
from qflock.errors import RunFailed
from qflock.experience.chunk import EVENT, Rows
from qflock.experience.spaces import Packer
from qflock.job import Job

_START = (0.0, 0, 0.0, True, False, False, False)


class GymSimulator:
    def __init__(self, spec: EnvSpec, job: Job, count: int) -> None:
        self._envs = [make(spec, job.settings) for _ in range(count)]
        self._actions, self._info_keys = job.actions, dict.fromkeys(job.settings.info_keys)
        self.infos: Sequence[tuple[str, float]] = ()
        self._arrivals = _RowBuilder(job, count)
        self._starts = _RowBuilder(job, count)

    def reset(self, seeds: Sequence[int]) -> Rows:
        for env, seed in zip(self._envs, seeds, strict=False):
            self._start(env, seed)
        return self._starts.take()

    def step(self, lanes: Array, actions: Array) -> tuple[Rows, Rows | None]:
        restarted, self.infos = False, ()
        for lane, action, taken in zip(lanes.tolist(), actions.tolist(), self._actions.each(actions), strict=True):
            env = self._envs[lane]
            observation, reward, terminated, truncated, info = env.step(taken)
            reward = reward if type(reward) is float else np.asarray(reward, float).item()
            terminated, truncated = bool(terminated), bool(truncated)
            last = terminated or truncated
            self._arrivals.add(observation, info, (reward, action, 0.0, False, terminated, truncated, False), last)
            if last:
                self.infos = [*self.infos, *((key, _number(key, info[key])) for key in self._info_keys if key in info)]
                self._start(env, None)
                restarted = True
        return self._arrivals.take(), self._starts.take() if restarted else None

    def _start(self, env: Env, seed: int | None) -> None:
        observation, info = env.reset(seed=seed)
        self._starts.add(observation, info, _START)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class _RowBuilder:
    def __init__(self, job: Job, most: int) -> None:
        self._actions = job.actions
        self._packer = Packer(job.layout, most)
        self._events: list[tuple[Any, ...]] = []
        self._masks = np.ones((most, job.actions.count), bool)

    def add(self, observation: Any, info: dict[str, Any], event: tuple[Any, ...], last: bool = False) -> None:
        try:
            self._packer.add(observation)
            if (mask := info.get("action_mask")) is not None:
                allowed = self._actions.allowed(mask)
                if allowed.any():
                    self._masks[len(self._events)] = allowed
                elif not last:
                    raise ValueError("the action mask allows nothing, yet the episode goes on")
        except ValueError as error:
            raise _unusable(error) from error
        self._events.append(event)

    def take(self) -> Rows:
        events = np.array(self._events, EVENT)
        try:
            if not np.isfinite(events["reward"]).all():
                raise ValueError("the reward is NaN or infinite")
            rows = Rows(self._packer.take(), events, self._masks[: len(events)].copy())
        except ValueError as error:
            raise _unusable(error) from error
        self._events.clear()
        self._masks.fill(True)
        return rows


def _number(key: str, value: Any) -> float:
    array = np.asarray(value if isinstance(value, numbers.Real | np.ndarray | np.bool_) else None)
    if array.size != 1 or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise _unusable(ValueError(f"info[{key!r}] is in info_keys, so it must be a finite number (got {value!r})"))
    return float(array.item())


def _unusable(error: ValueError) -> RunFailed:
    return RunFailed(f"the environment's output is unusable: {error}")
