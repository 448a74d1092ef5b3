"""Builds LSTD's system: A = Σ z (x − γ x′)ᵀ and b = Σ z r. It is sparse if the features are."""

import numba
import numpy as np
import scipy.sparse

from qflock.arrays import Array
from qflock.methods.classic.linear import LinearQ
from qflock.methods.classic.model import Linear
from qflock.methods.classic.solvers import Matrix
from qflock.methods.classic.steps import Steps

_BLOCK_STEPS = 512  # Dense rows are built so many at a time, to stay within the cache.


def design(q: LinearQ, model: Linear, rows: Array, shares: Array) -> Matrix:
    """A matrix whose line t is Σᵢₐ share[t, i, a] · x(rows[t, i], a). shares: [steps, states × heads]."""
    if q.basis.dense:
        return _dense_design(model.values, rows, shares, model.stride, q.size)
    step, column = np.nonzero(shares)
    row, head = rows[step, column // q.heads], column % q.heads
    variant = head * (not model.stride)
    indices = model.indices[row, variant] + model.stride * head[:, None]
    values = model.values[row, variant] * shares[step, column, None]
    ends = np.searchsorted(step, np.arange(len(rows) + 1)) * values.shape[1]
    return scipy.sparse.csr_array((values.ravel(), indices.ravel(), ends), (len(rows), q.size))


@numba.njit(cache=True, nogil=True)
def _dense_design(values: Array, rows: Array, shares: Array, stride: int, size: int) -> Array:
    matrix, heads = np.zeros((len(rows), size)), shares.shape[1] // rows.shape[1]
    for t in range(len(rows)):
        for column in range(shares.shape[1]):
            share = shares[t, column]
            if share:
                state, head = divmod(column, heads)
                source, into = values[rows[t, state], 0 if stride else head], matrix[t, stride * head :]
                for k in range(len(source)):
                    into[k] += share * source[k]
    return matrix


def system(q: LinearQ, model: Linear, steps: Steps, traces: Matrix | None = None) -> tuple[Matrix, Array]:
    """A and b for these steps. Without traces, z = ρ x."""
    own = np.asarray(steps.head[:, None] == np.arange(q.heads), float)
    shares = np.concatenate([own, -steps.discount[:, None] * steps.onward], axis=1)

    def differences(part: Array | slice) -> Matrix:
        return design(q, model, np.stack([steps.now[part], steps.then[part]], axis=1), shares[part])

    if traces is not None or not q.basis.dense:
        if traces is None:
            traces = design(q, model, steps.now[:, None], steps.weight[:, None] * own)
        traces = traces.toarray() if q.basis.dense else traces
        return traces.T @ differences(slice(None)), traces.T @ steps.reward

    # A step adds only to the rows of its own head's block, so the heads are done apart.
    a, b = np.zeros((q.size, q.size)), np.zeros(q.size)
    for head in range(q.heads):
        block, every = (
            slice(q.stride * head, q.stride * head + q.basis.size),
            np.flatnonzero(steps.head == head),
        )
        for part in np.split(every, range(_BLOCK_STEPS, len(every), _BLOCK_STEPS)):
            z = model.values[steps.now[part], 0 if q.stride else head] * steps.weight[part, None]
            a[block] += z.T @ differences(part)
            b[block] += z.T @ steps.reward[part]
    return a, b


class Totals:
    """A running A and b. Sparse terms wait until they are as large as A, so adding costs only their size."""

    def __init__(self, q: LinearQ) -> None:
        self._a: Matrix = np.zeros((q.size, q.size)) if q.basis.dense else scipy.sparse.csr_array((q.size, q.size))
        self._waiting: list[Matrix] = []
        self._waiting_entries = 0
        self.b = np.zeros(q.size)

    def add(self, a: Matrix, b: Array) -> None:
        self.b += b
        if not scipy.sparse.issparse(a):
            self._a += a
            return
        self._waiting.append(a.tocoo())
        self._waiting_entries += a.nnz
        if self._waiting_entries > self._a.nnz:
            self._fold()

    def _fold(self) -> None:
        if self._waiting:
            columns = zip(*((term.data, *term.coords) for term in self._waiting), strict=True)
            values, *places = map(np.concatenate, columns)
            self._a = self._a + scipy.sparse.csr_array((values, tuple(places)), self._a.shape)
            self._waiting, self._waiting_entries = [], 0

    @property
    def a(self) -> Matrix:
        self._fold()
        return self._a

    def export(self) -> dict[str, Array]:
        a = scipy.sparse.coo_array(self.a)
        return {"a.values": a.data, "a.rows": a.coords[0], "a.columns": a.coords[1], "b": self.b.copy()}

    def load(self, arrays: dict[str, Array]) -> None:
        a = scipy.sparse.coo_array((arrays["a.values"], (arrays["a.rows"], arrays["a.columns"])), self._a.shape)
        self.add(a if scipy.sparse.issparse(self._a) else a.toarray(), arrays["b"])
