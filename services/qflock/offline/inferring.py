"""Works out spaces from episodes, when no environment says what they are."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qflock.errors import BadInput
from qflock.experience.episodes import Episode
from qflock.experience.spaces import MAX_ACTIONS, Actions, Space
from qflock.job import Task


def infer_task(episodes: Sequence[Episode]) -> Task:
    """A whole number on its own is a category, as are all actions. Categories run from 0 to the highest one seen."""
    try:
        observation = _space([item for episode in episodes for item in episode.observations], "observations")
        action = _space([item for episode in episodes for item in episode.actions], "actions")
        widths = {len(episode.masks[0]) for episode in episodes if episode.masks is not None}
    except (ValueError, TypeError, LookupError) as error:
        raise BadInput(f"data: {error}") from None
    if widths and action.kind == "categories" and not action.shape:
        action = action.model_copy(update={"sizes": (max(*widths, *action.sizes),)})
    if (count := Actions(action).count) > MAX_ACTIONS:
        raise BadInput(f"data: its actions run up to {count:,}, and the limit is {MAX_ACTIONS:,}. Number them from 0")
    return Task(observation=observation, action=action, inferred=True)


def _space(values: Sequence[Any], name: str) -> Space:
    first = values[0]
    is_vector = isinstance(first, tuple) and all(isinstance(item, float | np.floating) for item in first)
    if isinstance(first, Mapping | tuple) and not is_vector:
        keys = tuple(sorted(first) if isinstance(first, Mapping) else range(len(first)))  # as Gymnasium sorts them
        if not keys or any(len(value) != len(keys) for value in values):
            raise ValueError(f"the {name} must all have the same parts")
        try:
            parts = tuple(_space([value[key] for value in values], name) for key in keys)
        except KeyError as error:
            raise ValueError(f"some of the {name} lack the key {error}") from None
        return Space(kind="dict" if isinstance(first, Mapping) else "tuple", keys=keys, parts=parts)
    forms = {(array.shape, array.dtype) for array in map(np.asarray, values)}
    if len(shapes := {shape for shape, _ in forms}) > 1:
        raise ValueError(f"the {name} must all have one shape, and they have {', '.join(map(str, sorted(shapes)[:3]))}")
    if any(dtype.kind not in "biuf" for _, dtype in forms):
        raise ValueError(f"the {name} must be numbers; convert any text, and number any names from 0")
    shape, dtype = shapes.pop(), np.result_type(*(dtype for _, dtype in forms))
    if name == "observations" and (shape or dtype.kind == "f"):
        return Space(kind="numbers", shape=shape, dtype=dtype.name)
    table = np.reshape(values, (len(values), -1)).astype(float)
    if not np.isfinite(table).all() or (table % 1).any():
        raise ValueError("the actions must be whole numbers: qflock learns a value for each, so they are discrete")
    shape = shape if table.shape[1] > 1 else ()  # a column of actions
    starts = table.min(0).clip(max=0).astype(int)
    return Space(kind="categories", shape=shape, starts=starts.tolist(), sizes=(table.max(0) - starts + 1).tolist())
