"""A job: everything that a role must know to do its part."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from qflock import methods
from qflock.experience.spaces import Actions, Layout, Space
from qflock.settings.live import restore, storable
from qflock.settings.schema import Settings


class LogSize(BaseModel):
    """Logged experience that stands in for the environment."""

    model_config = ConfigDict(frozen=True)

    steps: int
    rows: int
    lanes: int  # the most in a chunk
    has_probabilities: bool
    digest: str  # tells it from other logs


class Task(BaseModel):
    """What the environment looks like from outside."""

    model_config = ConfigDict(frozen=True)

    observation: Space
    action: Space
    atari: bool = False
    bounds: tuple[tuple[float | None, float | None], ...] = ()  # of each number in a small observation
    example: tuple[float, ...] = ()  # a real observation's numbers, for trying the user's features on
    solvable: bool = False  # whether it knows its own model
    inferred: bool = False  # whether the spaces were worked out from logged episodes
    log: LogSize | None = None

    def fits(self, other: "Task") -> bool:
        return (self.observation, self.action) == (other.observation, other.action)

    def admits(self, world: "Task") -> bool:
        """Whether its policies can act there. Logged numbers often come wider than the environment gave them."""
        return self._outline() == world._outline() if self.inferred else self.fits(world)

    def _outline(self) -> Any:
        """An observation's parts are found by their keys. Those of an action decide its number, so order counts."""
        return dict(self.observation.outline()), self.action.outline()


class Job:
    def __init__(self, settings: Settings, task: Task) -> None:
        self.settings = settings
        self.task = task
        self.layout = Layout(task.observation)
        self.actions = Actions(task.action)

    @cached_property
    def predicts(self) -> bool:
        """Whether the method learns a fixed policy's values, and not how to act."""
        return methods.find(self.settings.algo).predicts

    def q_function(self) -> methods.QFunction:
        return methods.find(self.settings.algo).q_function(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without addresses or live objects."""
        return {"settings": storable(self.settings), "task": self.task.model_dump(mode="json")}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], given: Mapping[str, Any] | None = None) -> Self:
        """The stored job, with `given` settings laid over it."""
        return cls(restore(data["settings"], given or {}), Task.model_validate(data["task"]))
