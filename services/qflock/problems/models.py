"""The finite problems. docs/problems.md describes each, and names its source."""

from collections.abc import Callable
from functools import cache

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from qflock.arrays import Array
from qflock.problems.finite import FiniteProblem, Model

_MODELS: dict[str, Callable[[], Model]] = {}


def make(name: str, random_start: bool = False) -> FiniteProblem:
    return FiniteProblem(_MODELS[name](), random_start)


def _model(build: Callable[[], Model]) -> Callable[[], Model]:
    _MODELS[build.__name__] = cache(build)  # Every copy of an environment shares one.
    return _MODELS[build.__name__]


def _numbered(chances: Array, rewards: Array | float, start: int | None) -> Model:
    """States are observed as 1, 2, 3 and so on. Without a `start`, all are equally likely."""
    count = len(chances)
    first = np.full(count, 1 / count) if start is None else np.eye(count)[start - 1]
    return Model(Discrete(count, start=1), range(1, count + 1), chances, np.asarray(rewards, float), first)


@_model
def one_episode() -> Model:
    return _numbered(np.eye(4, 5, 1)[:, None], np.reshape([1, 0, -1, 2], (4, 1, 1)), start=1)


@_model
def baird() -> Model:
    """Action 0 is "dashed" and action 1 is "solid"."""
    return _numbered(np.tile([[1 / 6] * 6 + [0], [0] * 6 + [1]], (7, 1, 1)), 0, start=None)


@_model
def boyan_chain() -> Model:
    chances = np.zeros((12, 1, 13))  # Index −1, below state 1, is the end.
    for index in range(1, 12):
        chances[index, 0, [index - 1, index - 2]] = 0.5
    chances[0, 0, -1] = 1
    return _numbered(chances, np.reshape([-2] + [-3] * 11, (12, 1, 1)), start=12)


def _walk(count: int, longest: int, start: int) -> Model:
    """Action 0 jumps left and action 1 right, by 1 to `longest` states. The ends pay −1 and +1."""
    chances, jumps = np.zeros((count, 2, count + 2)), np.arange(1, longest + 1)
    for index in range(count):
        np.add.at(chances[index, 0], np.where(index - jumps < 0, count, index - jumps), 1 / longest)
        np.add.at(chances[index, 1], np.where(index + jumps >= count, count + 1, index + jumps), 1 / longest)
    return _numbered(chances, np.append(np.zeros(count), [-1, 1]), start)


@_model
def random_walk_19() -> Model:
    return _walk(19, 1, start=10)


@_model
def random_walk_1000() -> Model:
    return _walk(1000, 100, start=500)


@_model
def spiral() -> Model:
    return _numbered((np.eye(3) + np.roll(np.eye(3), -1, axis=1))[:, None] / 2, 0, start=None)


@_model
def steered_spiral() -> Model:
    """Action 0 stays and action 1 moves on, so the uniform policy makes the spiral's chain."""
    return _numbered(np.stack([np.eye(3), np.roll(np.eye(3), -1, axis=1)], axis=1), 0, start=None)


@_model
def doubling() -> Model:
    """In state 1, action 0 ends the episode and action 1 leads to state 2. That lasts four more steps, on average."""
    lingering = [0, 0.8, 0.2]
    return _numbered(np.array([[[0, 0, 1], [0, 1, 0]], [lingering, lingering]]), 0, start=1)


@_model
def kolter() -> Model:
    """Action 0 leads to state 1 and action 1 to state 2. At γ 0.99 the uniform policy's values are 1 and 1.05."""
    return _numbered(np.tile(np.eye(2), (2, 1, 1)), np.reshape([-0.01475, 0.03525], (2, 1, 1)), start=1)


@_model
def corridor() -> Model:
    """Action 0 goes left and action 1 right, but in state 2 they are swapped. The exit is right of state 3."""
    return _numbered(np.eye(4)[np.array([[0, 1], [2, 0], [1, 3]])], -1, start=1)


@_model
def chattering() -> Model:
    """From state 1, action 0 ("up") leads to state 2 and action 1 ("down") to state 3."""
    outcomes = np.array([[1, 2], [3, 3], [3, 3]])
    return _numbered(np.eye(4)[outcomes], np.reshape([0, -2, -1], (3, 1, 1)), start=1)


@_model
def chain_50() -> Model:
    """Action 0 tries to go left and action 1 right."""
    left, right = (np.eye(50)[(np.arange(50) + move).clip(0, 49)] for move in (-1, 1))
    chances = np.stack([0.9 * left + 0.1 * right, 0.1 * left + 0.9 * right], axis=1)
    return _numbered(chances, np.isin(np.arange(1, 51), (10, 41)).reshape(50, 1, 1), start=None)


@_model
def grid_world() -> Model:
    """The actions go left, right, down and up."""
    ends = [(16, 8), (16, 0)]
    states = [(x, y) for x in range(17) for y in range(9) if (x, y) not in ends]
    outcome = {cell: index for index, cell in enumerate(states + ends)}
    moves = [
        [outcome.get((x + dx, y + dy), outcome[x, y]) for dx, dy in ((-1, 0), (1, 0), (0, -1), (0, 1))]
        for x, y in states
    ]
    return Model(
        MultiDiscrete([17, 9]),
        list(np.array(states)),
        np.eye(len(outcome))[moves],
        np.append(np.zeros(len(states)), [10, -10]),
        np.full(len(states), 1 / len(states)),
        list(np.array(ends)),
    )
