"""Sparse arithmetic and solves against plain numpy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from qflock.methods.classic import vectors
from qflock.methods.classic.solvers import solve


@given(st.integers(0, 2**32), st.booleans())
def test_sums_that_share_their_places_agree_with_dense_ones(seed, replace):
    rng, first = np.random.default_rng(seed), vectors.new_sum(12)
    sums, twins = [first, vectors.new_sum(12)._replace(places=first.places)], np.zeros((2, 12))
    for turn in rng.integers(2, size=30):
        vector = vectors.Vector(rng.choice(6, 3, replace=False), rng.choice([0, 1, -0.5], 3), 6 * int(rng.integers(2)))
        dense, factor = np.zeros(12), rng.choice([0, 1e-9, 0.9, 1.5])
        vectors.add(dense, 1.0, vector)
        vectors.fade(sums[turn], factor)
        twins[turn] *= factor
        assert vectors.overlap(sums[turn], vector) == pytest.approx(twins[turn] @ dense, abs=1e-12)
        vectors.accumulate(sums[turn], 2.0, vector, replace)
        twins[turn] = np.where(replace & (dense != 0), 0, twins[turn]) + 2 * dense
        assert [vectors.dot(unit, vectors.entries(sums[turn])) for unit in np.eye(12)] == pytest.approx(
            twins[turn], abs=1e-12
        )


@pytest.mark.parametrize(("size", "sparse"), [(20, False), (20, True), (700, True)])
@pytest.mark.parametrize("fault", [None, "unused", "overlap", "inconsistent"])
@pytest.mark.parametrize("plain", [False, True])
def test_solutions_are_the_least_squares_ones_of_least_norm(size, sparse, fault, plain):
    rng = np.random.default_rng(0)
    a, b = (
        3 * np.eye(size) + rng.normal(size=(size, size)) * (rng.random((size, size)) < 2 / size),
        rng.normal(size=size),
    )
    if fault == "unused":
        a[3] = a[:, 3] = b[3] = 0
    elif fault:
        a[:, 3] = a[:, 4] + a[:, 5]
        a[3], b[3] = a[4] + a[5], b[4] + b[5] + (fault == "inconsistent")
    given = scipy.sparse.csr_array(a) if sparse else a
    weights, singular = solve(given, b, plain=plain)
    assert singular == bool(fault)
    assert weights == pytest.approx(np.linalg.pinv(a, 1e-12) @ b, abs=1e-5)
    assert solve(given, b, ridge=0.3)[0] == pytest.approx(np.linalg.solve(a.T @ a + 0.3 * np.eye(size), a.T @ b))
