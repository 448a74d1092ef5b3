"""From the `features` settings to a basis, built in or the user's own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.errors import BadInput, RunFailed, explain
from qflock.extending import Features, find_class
from qflock.job import Job
from qflock.methods.features.basis import Basis, Points, with_constant
from qflock.methods.features.coordinates import Coordinates
from qflock.methods.features.kinds import KINDS
from qflock.settings.live import require_objects

_TABULATED_ENTRIES = 1 << 20


def build_basis(job: Job) -> Basis:
    require_objects(job.settings, "features.kind")
    options, space = job.settings.features, Coordinates(job)
    kind = options.kind
    if isinstance(kind, str) and ":" not in kind:
        if kind not in KINDS:
            raise BadInput(f"features.kind: choose from {', '.join(KINDS)}, or give module:Class (got {kind!r})")
        if options.joint:
            raise BadInput("features.joint: only your own features can be joint")
        basis = KINDS[kind](space, options)
    else:
        kind = find_class("features.kind", kind, Features, "qflock.Features") if isinstance(kind, str) else kind
        function = kind() if isinstance(kind, type) else kind
        if not callable(function):
            raise BadInput(f"features.kind: expected a name or a function (got {kind!r})")
        basis = _own(job, space, function, options.joint or getattr(function, "joint", False))
    return with_constant(basis) if options.constant else basis


def _own(job: Job, space: Coordinates, function: Callable[..., Any], joint: bool) -> Basis:
    """Calls the function for each observation, or once for each state if there are few."""
    variants = [(job.actions[index],) for index in range(job.actions.count)] if joint else [()]

    def call(rows: Array) -> Array:
        observations = map(job.layout.unpack, rows)
        try:
            vectors = [[np.array(function(one, *action), float).ravel() for action in variants] for one in observations]
            values = np.array(vectors)
        except Exception as error:
            raise RunFailed(f"the features raised an error, or changed in length:\n{explain(error)}") from error
        if not values.size or not np.isfinite(values).all():
            raise RunFailed("the features are empty, NaN or infinite")
        return values

    sample = call(space.rows(np.fmin(np.fmax(0, space.low), space.high)[None], job.layout.width))
    size = sample.shape[2]
    is_dense = 4 * int(np.count_nonzero(sample)) > sample.size or size <= 32

    def points(rows: Array) -> Points:
        if (values := call(rows)).shape[2] != size:
            raise RunFailed(f"the features changed in length, from {size} to {values.shape[2]}")
        if is_dense:
            return Points(np.tile(np.arange(size), (1, len(variants), 1)), values)
        indices = np.argsort(values == 0, axis=2, kind="stable")[..., : max(1, np.count_nonzero(values, 2).max())]
        return Points(np.ascontiguousarray(indices), np.take_along_axis(values, indices, 2))

    if not space.sizes or (space.states or 0) * sample.size > _TABULATED_ENTRIES or not space.categories.all():
        return Basis(size, is_dense, points, joint)
    every = points(space.rows(np.indices(space.sizes).reshape(space.count, -1).T + space.low, job.layout.width))

    def looked_up(rows: Array) -> Points:
        numbers = space.numbers(rows)
        return Points(every.indices if is_dense else every.indices[numbers], every.values[numbers])

    return Basis(size, is_dense, looked_up, joint)
