"""The maths. A method takes chunks in and gives weights out, and knows nothing of where either travels."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from qflock.arrays import Array, Weights
from qflock.errors import BadInput
from qflock.experience.chunk import Chunk
from qflock.job import Job


class State(NamedTuple):
    """A method's part of a checkpoint."""

    arrays: Weights
    values: dict[str, Any]  # stored as JSON


class Method(Protocol):
    """The learner's side of an algorithm."""

    updates: int
    samples: int
    memory_rows: int  # How many of the newest rows `restore` wants to see again.

    def learn(self, chunk: Chunk, steps: int) -> None:
        """Take the next chunk, which brings the run to `steps`, and do all the updates that it owes."""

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


@dataclass(frozen=True)
class Algorithm:
    defaults: Sequence[Callable[[Job], dict[str, Any]]]  # Layers; each sees the job with those before it.
    check: Callable[[Job], None]  # Raises BadInput.
    method: Callable[[Job], AbstractContextManager[Method]]
    q_function: Callable[[Job], QFunction]


# Each module has an `ALGORITHM`, and is imported only when chosen.
MODULES = {"dqn": "qflock.methods.deep.recipe"}


def find(name: str) -> Algorithm:
    if name not in MODULES:
        raise BadInput(f"algo: there is no method {name!r}; choose from {', '.join(MODULES)}")
    algorithm: Algorithm = import_module(MODULES[name]).ALGORITHM
    return algorithm
