"""Looks at an environment once, to learn its spaces or refuse it."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from qflock.arrays import Array
from qflock.envs import atari
from qflock.envs.making import Env, blaming_the_environment, find_spec, make
from qflock.errors import BadInput
from qflock.experience.spaces import MAX_ACTIONS, MOST_BOUNDS, Actions, Layout, Space
from qflock.job import Job, Task
from qflock.problems.finite import FiniteProblem
from qflock.settings.schema import Settings

_UNBOUNDED = 1e38  # float32's largest number is a common way to write infinity.


def describe(spec: EnvSpec, settings: Settings) -> Task:
    if atari.is_native(spec, settings):
        return atari.describe(spec, settings)
    with make(spec, settings) as env:
        if not isinstance(spec.entry_point, type):
            with make(spec, settings) as other:
                if other.unwrapped is env.unwrapped:
                    raise BadInput("env: its maker must make a new environment each time, not return the same one")
        if not (hasattr(env, "action_space") and hasattr(env, "observation_space")):
            raise BadInput("env: it must set both observation_space and action_space")
        action = _convert(env.action_space, "action")
        observation = _convert(env.observation_space, "observation")
        bounds = tuple(_bounds(env.observation_space)) if Layout(observation).count <= MOST_BOUNDS else ()
        solvable = isinstance(_inside_plain_wrappers(env), FiniteProblem)
        example = _example(env, Layout(observation)) if settings.features.is_own else ()
    if (count := Actions(action).count) > MAX_ACTIONS:
        raise BadInput(f"env: it has {count:,} actions, and the limit is {MAX_ACTIONS:,}")
    return Task(observation=observation, action=action, bounds=bounds, example=example, solvable=solvable)


def _inside_plain_wrappers(env: Env) -> Env:
    while isinstance(env, TimeLimit | OrderEnforcing | PassiveEnvChecker):
        env = env.env
    return env


def _example(env: Env, layout: Layout) -> tuple[float, ...]:
    with blaming_the_environment():
        observation, _ = env.reset(seed=0)
        return tuple(float(number) for leaf in layout.leaves for number in leaf.pick(observation).ravel())


def matching_spec(job: Job) -> EnvSpec:
    """The environment of a stored job, provided that it still has the spaces it was trained on."""
    spec = find_spec(job.settings)
    if not job.task.admits(describe(spec, job.settings)):
        raise BadInput("env: its observation or action space is not the one that this run was trained on")
    return spec


def _convert(space: spaces.Space[object], role: str) -> Space:
    match space:
        case spaces.Discrete():
            return Space(kind="categories", starts=(int(space.start),), sizes=(int(space.n),))
        case spaces.MultiDiscrete():
            return _categories(space, space.start, space.nvec)
        case spaces.MultiBinary() if role == "action":
            return _categories(space, np.zeros(space.shape, int), np.full(space.shape, 2))
        case spaces.Box() if role == "action":
            raise BadInput(
                f"env: its action space is continuous, {space}. qflock learns a value for each action, so "
                "it needs discrete actions; a wrapper such as DiscretizeAction can supply them"
            )
        case spaces.Box() | spaces.MultiBinary():
            return Space(kind="numbers", shape=space.shape, dtype=np.dtype(space.dtype).name)
        case spaces.Tuple() if space.spaces:
            parts = tuple(_convert(part, role) for part in space.spaces)
            return Space(kind="tuple", keys=tuple(range(len(parts))), parts=parts)
        case spaces.Dict() if space.spaces:
            parts = tuple(_convert(part, role) for part in space.values())
            return Space(kind="dict", keys=tuple(space.keys()), parts=parts)
    raise BadInput(
        f"env: the {role} space {space} is not supported. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, alone or inside a Tuple or Dict"
    )


def _bounds(space: spaces.Space[object]) -> Iterator[tuple[float | None, float | None]]:
    """The bounds of each number in an observation. Categories carry their own."""
    match space:
        case spaces.Box():
            for pair in zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True):
                yield (
                    pair
                    if max(map(abs, pair)) < (_UNBOUNDED if space.low.dtype.kind == "f" else 2**53)
                    else (None, None)
                )
        case spaces.Tuple() | spaces.Dict():
            for part in space.values() if isinstance(space, spaces.Dict) else space:
                yield from _bounds(part)
        case _:
            yield from [(0, 1)] * int(np.prod(space.shape or 1))


def _categories(space: spaces.Space[object], starts: Array, sizes: Array) -> Space:
    return Space(
        kind="categories",
        shape=sizes.shape,
        dtype=np.dtype(space.dtype).name,
        starts=starts.ravel().tolist(),
        sizes=sizes.ravel().tolist(),
    )
