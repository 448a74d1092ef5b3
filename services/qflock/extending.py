"""Classes that users name in settings."""

from abc import ABC, abstractmethod
from importlib import import_module
from types import ModuleType
from typing import Any

from qflock.errors import BadInput


class Features(ABC):
    """The base of features that are named as `module:Class`. A plain function needs no base."""

    joint = False  # If true, the features are x(s, a), and are called with the action too.

    @abstractmethod
    def __call__(self, observation: Any, /, *action: Any) -> Any:
        """A vector, of the same length every time."""


def import_for(key: str, module: str) -> ModuleType:
    try:
        return import_module(module)
    except Exception as error:
        raise BadInput(f"{key}: cannot import {module!r}: {type(error).__name__}: {error}") from error


def find_class(key: str, name: str, base: type, label: str, home: str = "") -> type:
    """The class that `name` stands for. A name in a file never resolves to any other callable."""
    module, _, attribute = name.replace(":", ".").rpartition(".")
    found = getattr(import_for(key, module or home), attribute, None) if module or home else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadInput(f"{key}: {name!r} does not name a subclass of {label}")
    return found
