"""Solves A w = b, for a dense or a sparse A, without ever forming AᵀA."""

import logging
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from qflock.arrays import Array
from qflock.settings.schema import Settings

type Matrix = Any  # a numpy array, or a scipy sparse one

_DENSE_LIMIT = 600  # A sparse system this small is faster to solve densely.
_RANK_TOLERANCE = 1e-12
logger = logging.getLogger(__name__)


class Solver:
    """Says, once, when it meets a singular system."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.singular = False
        self._said = False

    def __call__(self, a: Matrix, b: Array) -> Array:
        options = self._settings.solver
        if options.kind == "damped":
            a = a + options.ridge * (scipy.sparse.eye_array if scipy.sparse.issparse(a) else np.eye)(len(b))
        weights, self.singular = solve(a, b, options.ridge if options.kind == "ridge" else 0, options.kind == "plain")
        if self.singular and not self._said:
            self._said = True
            logger.warning(
                "%s: the system is singular, as some features overlap or have not been seen; "
                "using the least-squares answer of least norm",
                self._settings.algo,
            )
        return weights


def solve(a: Matrix, b: Array, ridge: float = 0, plain: bool = False) -> tuple[Array, bool]:
    """The w of least norm that minimises ‖A w − b‖² + ridge ‖w‖², and whether A is singular.

    With `plain`, elimination is tried first.
    """
    magnitudes = abs(a)
    used = np.flatnonzero(magnitudes.sum(0) + magnitudes.sum(1))
    weights, unused = np.zeros(len(b)), len(used) < len(b)
    if not len(used):
        return weights, True
    if not np.isfinite(magnitudes.sum() + abs(b).sum()):
        return weights + np.nan, False
    a, b = a[used][:, used], b[used]
    if scipy.sparse.issparse(a) and len(used) <= _DENSE_LIMIT:
        a = a.toarray()
    if not ridge and (regular := _regular(a, b, plain)) is not None:
        weights[used] = regular
        return weights, unused
    weights[used] = (
        _sparse_least_norm(a.tocsc(), b, ridge) if scipy.sparse.issparse(a) else _dense_least_norm(a, b, ridge)
    )
    return weights, not ridge


def _regular(a: Matrix, b: Array, plain: bool) -> Array | None:
    """The one solution, if there is one. A is scaled first, so that the features' units do not decide that."""
    diagonal = abs(a.diagonal())
    scale = 1 / np.sqrt(np.where(diagonal > _RANK_TOLERANCE * abs(a).sum(1), diagonal, abs(a).max()))
    a, b = a * scale * scale[:, None], b * scale
    # A singular A makes SuperLU raise RuntimeError, and `solve` the other two.
    with suppress(RuntimeError, scipy.linalg.LinAlgError, scipy.linalg.LinAlgWarning), warnings.catch_warnings():
        warnings.simplefilter("error", scipy.linalg.LinAlgWarning)
        if scipy.sparse.issparse(a):
            # The nudge is within rounding. Without it SuperLU mishandles an empty row or column.
            factors = scipy.sparse.linalg.splu((a + 1e-15 * scipy.sparse.eye_array(len(b))).tocsc())
            pivots = abs(factors.U.diagonal())
            return scale * factors.solve(b) if pivots.min() > _RANK_TOLERANCE * pivots.max() else None
        if plain:
            return np.asarray(scale * scipy.linalg.solve(a, b))
        weights, rank = _pivoted_qr(a, b)
        return scale * weights if rank == len(b) else None
    return None


def _pivoted_qr(a: Array, b: Array) -> tuple[Array, int]:
    weights, _, rank, _ = scipy.linalg.lstsq(a, b, _RANK_TOLERANCE, lapack_driver="gelsy")
    return weights, rank


def _dense_least_norm(a: Array, b: Array, ridge: float) -> Array:
    if ridge:
        a, b = np.vstack([a, np.sqrt(ridge) * np.eye(len(b))]), np.append(b, np.zeros(len(b)))
    return _pivoted_qr(a, b)[0]


def _sparse_least_norm(a: Matrix, b: Array, ridge: float) -> Array:
    size = len(b)
    # [[δI, A], [Aᵀ, −δI]] [r, w] = [b, 0] is the ridge problem for δ², and as δ → 0 the least-norm one.
    delta = (np.sqrt(ridge) or 1e-7 * abs(a).max()) * scipy.sparse.eye_array(size)
    factors = scipy.sparse.linalg.splu(scipy.sparse.block_array([[delta, a], [a.T, -delta]], format="csc"))

    def refined(target: Array, times: int) -> Array:
        weights = np.zeros(size)
        for _ in range(times):  # Solving again for what is left takes δ's bias away.
            weights += factors.solve(np.append(target - a @ weights, np.zeros(size)))[size:]
        return weights

    # The part of b that no w can meet leaves rounding noise in w, so solve once more for the part that was met.
    return refined(b, 1) if ridge else refined(a @ refined(b, 3), 3)
