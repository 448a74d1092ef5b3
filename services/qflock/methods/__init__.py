"""The maths. A method takes chunks in and gives weights out, and knows nothing of where either travels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from qflock.arrays import Array, Weights
from qflock.errors import BadInput
from qflock.experience.chunk import Chunk

if TYPE_CHECKING:
    from qflock.job import Job


class State(NamedTuple):
    """A method's part of a checkpoint."""

    arrays: Weights
    values: dict[str, Any]  # stored as JSON


class Method(Protocol):
    """The learner's side of an algorithm."""

    updates: int
    samples: int
    hardware: dict[str, Any]  # What it computes on, for the summary.
    memory_rows: int  # How many of the newest rows `restore` wants to see again.

    def learn(self, chunk: Chunk, steps: int) -> None:
        """Take the next chunk, which brings the run to `steps`, and do all the updates that it owes."""

    def start_from(self, weights: Weights) -> None:
        """Begin with another run's weights, which are of the same model."""

    def forget(self, subscription: int) -> None:
        """No more of its chunks will come, so what was kept to join them up can go."""

    def iterations(self, last: bool) -> Iterator[None]:
        """Do the batch work that is now due, yielding after each iteration. `last`: no more steps will come."""

    def horizon(self) -> int | None:
        """The step past which actors must wait, for a method that works in rounds."""

    def weights(self) -> Weights:
        """A copy of all that the `QFunction` needs."""

    def report(self) -> dict[str, float]:
        """Figures for the next row of metrics, covering the time since the last call."""

    def state(self) -> State: ...

    def restore(self, state: State, recent: Iterable[Chunk]) -> None: ...


class QFunction(Protocol):
    """The actors' side of an algorithm."""

    def load(self, weights: Weights) -> None: ...

    def __call__(self, stacks: Array) -> Array:
        """Action values [batch, actions] for packed observations [batch, frame_stack, bytes]."""


@runtime_checkable
class Network(QFunction, Protocol):
    """What DQN's can do besides."""

    def hurry(self) -> None:
        """From now on, round as the learner does, where that is faster."""

    def shake(self, rng: np.random.Generator) -> None:
        """Draw new noise, if it is noisy. It has none until then."""

    def distribution(self, stacks: Array) -> tuple[Array, Array] | None:
        """Returns and their probabilities, each [batch, actions, atoms], if it learns those."""


@dataclass(frozen=True)
class Algorithm:
    defaults: Sequence[Callable[[Job], dict[str, Any]]]  # Layers; each sees the job with those before it.
    uses: Callable[[Job], Collection[str]]  # Which of the methods' settings, or groups, it reads.
    check: Callable[[Job], None]  # Raises BadInput.
    method: Callable[[Job], AbstractContextManager[Method]]
    q_function: Callable[[Job], QFunction]
    fixed: Mapping[str, Any] = field(default_factory=dict)  # Its own values for settings that it does not read.
    predicts: bool = False
    on_policy: bool = False


_CLASSIC = (
    *("mc", "td", "residual-gradient", "gtd2", "tdc", "etd", "replay-td", "lsmc", "lstd", "batch-ls"),
    *("mc-control", "sarsa", "q-learning", "greedy-gq", "lspi", "fitted-q"),
)
# Each module has `ALGORITHMS`, and is imported only when one of them is chosen.
_MODULES = {"dqn": "qflock.methods.deep.recipe", **dict.fromkeys(_CLASSIC, "qflock.methods.classic.recipe")}
NAMES = tuple(_MODULES)


def find(name: str) -> Algorithm:
    if name not in NAMES:
        raise BadInput(f"algo: there is no method {name!r}; choose from {', '.join(NAMES)}")
    algorithm: Algorithm = import_module(_MODULES[name]).ALGORITHMS[name]
    return algorithm
