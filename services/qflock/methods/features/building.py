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
    if options.is_own:
        basis = _own_basis(job, space)
    elif options.kind in KINDS:
        basis = KINDS[options.kind](space, options)
    else:
        raise BadInput(f"features.kind: choose from {', '.join(KINDS)}, or give module:Class (got {options.kind!r})")
    return with_constant(basis) if options.constant else basis


def _own_basis(job: Job, space: Coordinates) -> Basis:
    kind = job.settings.features.kind
    kind = find_class("features.kind", kind, Features, "qflock.Features") if isinstance(kind, str) else kind
    if not callable(kind):
        raise BadInput(f"features.kind: expected a name or a function (got {kind!r})")
    own, again = (OwnFeatures(job, space, kind() if isinstance(kind, type) else kind) for _ in range(2))
    if not np.array_equal(own.sample, again.sample):
        raise BadInput(
            "features.kind: the features differ each time they are made or called, so weights learned in one "
            "place would mean nothing in another. Seed whatever is random in them"
        )
    return Basis(own.size, own.dense, own.looked_up if own.tabulated else own.called, own.joint)


class OwnFeatures:
    """Calls the user's function for each observation or, if there are few states, once for each that occurs."""

    def __init__(self, job: Job, space: Coordinates, function: Callable[..., Any]) -> None:
        self._layout, self._space, self._function = job.layout, space, function
        self.joint = job.settings.features.joint or bool(getattr(function, "joint", False))
        self._variants = [(job.actions[index],) for index in range(job.actions.count)] if self.joint else [()]
        self.sample = self._vectors(space.rows(np.array([job.task.example]), job.layout.width)[0], None)
        self.size = self.sample.shape[1]
        self.dense = 4 * int(np.count_nonzero(self.sample)) > self.sample.size or self.size <= 32
        states = space.states or 0
        self.tabulated = bool(space.categories.all()) and states * self.sample.size <= _TABULATED_ENTRIES
        if self.tabulated:
            self._table, self._known = np.zeros((states, *self.sample.shape)), np.zeros(states, bool)
            self._tabled = self._points(self._table)

    def _vectors(self, row: Array, size: int | None) -> Array:
        """[variants, size]"""
        observation = self._layout.unpack(row)
        try:
            vectors = np.array(
                [np.array(self._function(observation, *action), float).ravel() for action in self._variants]
            )
        except Exception as error:
            raise RunFailed(f"the features of {observation!r} raised an error:\n{explain(error)}") from error
        if not vectors.size or not np.isfinite(vectors).all():
            raise RunFailed(f"the features of {observation!r} are empty, NaN or infinite")
        if size and vectors.shape[1] != size:
            raise RunFailed(f"the features of {observation!r} have length {vectors.shape[1]}, and others had {size}")
        return vectors

    def _points(self, values: Array) -> Points:
        if self.dense:
            return Points(np.tile(np.arange(self.size), (1, len(self._variants), 1)), values)
        most = np.count_nonzero(values, 2).max(initial=1)
        indices = np.ascontiguousarray(np.argsort(values == 0, axis=2, kind="stable")[..., :most])
        return Points(indices, np.take_along_axis(values, indices, 2))

    def called(self, rows: Array) -> Points:
        vectors = np.array([self._vectors(row, self.size) for row in rows])
        return self._points(vectors.reshape(len(rows), *self.sample.shape))

    def looked_up(self, rows: Array) -> Points:
        numbers = self._space.numbers(rows)
        if len(unknown := np.flatnonzero(~self._known[numbers])):
            for number, index in dict(zip(numbers[unknown].tolist(), unknown, strict=True)).items():
                self._table[number], self._known[number] = self._vectors(rows[index], self.size), True
            self._tabled = self._points(self._table)
        indices, values = self._tabled
        return Points(indices if self.dense else indices[numbers], values[numbers])
