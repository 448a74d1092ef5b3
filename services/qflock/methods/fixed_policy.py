"""The settings `policy` and `behaviour`, as probabilities of actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.errors import BadInput, RunFailed, explain
from qflock.job import Job
from qflock.methods.exploration import greedy
from qflock.methods.features.coordinates import Coordinates
from qflock.settings.live import require_objects

# From packed observations and their masks to probabilities [rows, actions].
type Chances = Callable[[Array, Array], Array]


def acting_policy(job: Job) -> Chances | None:
    """What actors follow, if it is not ε-greedy on the learned values."""
    if job.settings.behaviour is not None:
        return fixed_policy(job, "behaviour")
    return fixed_policy(job, "policy") if job.predicts else None


def fixed_policy(job: Job, key: str) -> Chances:
    """A forbidden action's share goes to the others, in proportion; or evenly, if they have none."""
    require_objects(job.settings, key)
    unmasked = _read(job, key, getattr(job.settings, key))

    def chances(rows: Array, allowed: Array) -> Array:
        shares = unmasked(rows, allowed) * allowed
        shares = np.where(shares.any(1, keepdims=True), shares, allowed)
        normalised: Array = shares / shares.sum(1, keepdims=True)
        return normalised

    return chances


def _read(job: Job, key: str, given: Any) -> Chances:
    from qflock.policy import Policy

    if given is None or given == "uniform":
        return lambda rows, allowed: np.ones(1)
    if job.settings.frame_stack > 1:
        raise BadInput(f"{key}: with frame_stack above 1 it can only be `uniform`")
    if isinstance(given, list):
        return _table(job, key, given)
    if isinstance(given, Policy):
        theirs = given.job
        if theirs.predicts or theirs.settings.frame_stack > 1 or not theirs.task.admits(job.task):
            raise BadInput(f"{key}: that run must have learned to act, in the same spaces and without frame_stack")
        alike = theirs.task.fits(job.task)  # One that learned from episodes may store its numbers wider.

        def values(rows: Array) -> Array:
            return given.q(rows[:, None]) if alike else given.batch_q_values([job.layout.unpack(row) for row in rows])

        return lambda rows, allowed: greedy(values(rows), allowed)[:, None] == np.arange(job.actions.count)
    if callable(given):
        return _function(job, key, given)
    raise BadInput(f"{key}: expected `uniform`, probabilities, a trained run or a function (got {given!r})")


def _table(job: Job, key: str, given: list[Any]) -> Chances:
    space, actions = Coordinates(job), job.actions.count
    try:
        table = _probabilities(given, [(actions,), (space.states, actions)])
    except (ValueError, TypeError) as error:
        rows = f", or such a row for each of the {space.states} states" if space.states else ""
        raise BadInput(f"{key}: expected {actions} probabilities that sum to 1{rows}") from error
    return lambda rows, allowed: table if table.ndim == 1 else table[space.numbers(rows)]


def _function(job: Job, key: str, function: Callable[[Any], Any]) -> Chances:
    actions = job.actions.count
    needs_probabilities = key == "behaviour" and job.predicts  # Importance ratios divide by them.

    def row(observation: Any) -> Array:
        try:
            answer = function(observation)
        except Exception as error:
            raise RunFailed(f"{key}: the function raised an error:\n{explain(error)}") from error
        try:
            if np.ndim(answer) == 0 and not needs_probabilities:
                answer = np.arange(actions) + job.actions[0] == answer
            return _probabilities(answer, [(actions,)])
        except (ValueError, TypeError) as error:
            wanted = f"{actions} probabilities that sum to 1" + ", or an action" * (not needs_probabilities)
            raise RunFailed(f"{key}: the function must return {wanted} (got {answer!r})") from error

    return lambda rows, allowed: np.array([row(job.layout.unpack(packed)) for packed in rows])


def _probabilities(given: Any, shapes: list[tuple[int | None, ...]]) -> Array:
    table = np.array(given, float)
    if table.shape not in shapes or table.min() < 0 or not (abs(table.sum(-1) - 1) < 0.011).all():
        raise ValueError
    return table
