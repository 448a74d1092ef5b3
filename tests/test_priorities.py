"""Prioritised replay against a slow twin, and on a problem whose bias is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from qflock.methods.deep.priorities import Priorities, _assign, _find
from qflock.settings.schema import Prioritised
from test_replica import Twin, replica_of

leaves = st.one_of(st.just(0.0), st.floats(1e-12, 1e12))
shares = st.one_of(st.floats(0, 1), st.sampled_from([0, np.nextafter(1, 0), 1]))


@given(st.integers(0, 5), st.lists(st.tuples(st.integers(0, 31), leaves), max_size=60), st.lists(shares, min_size=1))
def test_the_sum_tree_agrees_with_a_running_sum(levels, changes, shares):
    size = 2**levels
    tree, plain = np.zeros(2 * size), np.zeros(size)
    for slot, leaf in changes:
        _assign(tree, np.array([slot % size]), np.array([leaf]))
        plain[slot % size] = leaf
        assert tree[1] == pytest.approx(plain.sum(), rel=1e-12, abs=0)
    if plain.any():
        slots, ends, points = _find(tree, np.array(shares, float)), plain.cumsum(), np.array(shares) * plain.sum()
        rounding = 1e-12 * plain.sum()
        assert plain[slots].all()
        assert (ends[slots] - plain[slots] - rounding <= points).all()
        assert (points <= ends[slots] + rounding).all()


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 4))
def test_priorities_follow_their_rows_round_the_ring(seed, capacity, depth):
    """Updates come one chunk late, so some are for rows that have been overwritten."""
    twin, replica = Twin(seed), replica_of(capacity, depth)
    priorities, expected, highest = Priorities(replica, Prioritised(exponent=0.5)), {}, 1.0
    drawn = np.zeros(0, int)
    for _ in range(10):
        replica.add(twin.chunk())
        priorities.admit()
        whole = replica.since(0).tolist()
        expected = {row: expected.get(row, highest) for row in whole}
        if len(late := np.unique(drawn)):
            errors = twin.rng.exponential(3, len(late)) + 0.01
            priorities.update(late, errors)
            expected |= dict(zip(late.tolist(), errors**0.5, strict=True))
            highest = max(highest, *errors**0.5)

        drawn = priorities.draw(2, 4, twin.rng)
        assert len(drawn) == (8 if whole else 0)
        assert set(drawn) <= set(whole)
        if whole:
            assert priorities.state()["priorities.rows"][np.array(whole) - replica.oldest] == pytest.approx(
                [expected[row] for row in whole]
            )
            weights = np.array([expected[row] for row in drawn]).reshape(2, 4) ** -0.7
            assert priorities.weights(drawn, 4, 0.7) == pytest.approx((weights / weights.max(1)[:, None]).ravel())


def filled(capacity, depth, exponent):
    twin, replica = Twin(3), replica_of(capacity, depth)
    priorities = Priorities(replica, Prioritised(exponent=exponent))
    for _ in range(30):
        replica.add(twin.chunk())
        priorities.admit()
    return priorities, replica.since(0), twin.rng


@pytest.mark.parametrize("size", [1, 32])
@pytest.mark.parametrize(("capacity", "depth"), [(60, 1), (37, 4)])
def test_rows_are_drawn_in_proportion_to_a_power_of_their_priority(capacity, depth, size):
    priorities, whole, rng = filled(capacity, depth, 0.6)
    errors = rng.uniform(0.05, 5, len(whole))
    priorities.update(whole, errors)
    rows, counts = np.unique(priorities.draw(64_000 // size, size, rng), return_counts=True)
    assert rows.tolist() == whole.tolist()

    def fit(exponent):
        return chisquare(counts, 64_000 * errors**exponent / np.sum(errors**exponent)).pvalue

    assert fit(0.6) > 0.01
    assert max(fit(0.5), fit(0.7)) < 1e-6


def test_rows_that_are_fitted_exactly_are_still_drawn():
    priorities, whole, rng = filled(60, 1, 1)
    priorities.update(whole, np.zeros(len(whole)))
    assert set(priorities.draw(1, 500, rng)) == set(whole)


@pytest.mark.parametrize(("correction", "expected"), [(1, 0.1), (0, 0.25)])
def test_importance_weights_remove_the_bias(train, correction, expected):
    """The mean reward is 0.1. Drawing by |δ| without weights solves 0.1 (1 − q)² = 0.9 q², so q is 0.25."""
    plan = {"enabled": True, "exponent": 1, "correction_start": correction, "correction_end": correction}
    policy = train("probes:Lottery-v0", prioritised=plan, steps=8000, hidden_sizes=[8], learning_rate=1e-3).policy
    assert policy.value(0) == pytest.approx(expected, abs=0.02)


def test_the_correction_follows_its_schedule(train):
    """β reaches 1 halfway, which leaves time to lose the bias."""
    plan = {"enabled": True, "exponent": 1, "correction_start": 0, "correction_steps": 4000}
    run = train("probes:Lottery-v0", prioritised=plan, steps=8000, hidden_sizes=[8], learning_rate=3e-3)
    assert max(row.get("q_mean", 0) for row in run.metrics) > 0.17
    assert run.policy.value(0) == pytest.approx(0.1, abs=0.02)
