"""Walks along the links between rows that are neighbours in time.

Rows are numbered in order of arrival, and row i lies in slot i mod capacity. A link is a row number,
so a link to an overwritten row shows by being below `oldest`. A missing link is −1.
All of a batch walk at once. Loading numba for this would cost a small job more than it saved.
"""

import numpy as np

from qflock.arrays import Array

LINKED_ROW = np.dtype(
    [
        ("previous", "i8"),
        ("next", "i8"),
        ("reward", "f4"),
        ("action", "u2"),
        ("first", "?"),
        ("terminal", "?"),  # Nothing is bootstrapped from here.
    ]
)


def keep_whole(rows: Array, oldest: int, candidates: Array, depth: int) -> Array:
    """The candidates that end a transition whose first state still has all `depth` of its frames."""
    slots = candidates % len(rows)
    whole = walking = ~rows["first"][slots]
    for _ in range(depth):
        previous = rows["previous"][slots]
        slots = previous % len(rows)
        whole = whole & ~(walking & (previous < oldest))
        walking = walking & ~rows["first"][slots]
    kept: Array = candidates[whole]
    return kept


def unroll(rows: Array, arrivals: Array, depth: int, n_step: int, gamma: float) -> tuple[Array, Array, Array]:
    """The n-step transition that begins with the step into each of `arrivals`.

    Gives the slots of both states' frames [2, batch, depth], R = Σ γᵏ rₖ, and the discount: γᵐ after
    m steps, or 0 at a terminal row. A window ends early where its future is missing.
    """
    last, returns, discounts = arrivals % len(rows), np.zeros(len(arrivals)), np.ones(len(arrivals))
    starts, going = rows["previous"][last] % len(rows), np.arange(len(arrivals))
    for step in range(1, n_step + 1):
        reached = rows.take(last[going])
        returns[going] += discounts[going] * reached["reward"]
        discounts[going] *= np.where(reached["terminal"], 0, gamma)
        onward = ~reached["terminal"] & (reached["next"] >= 0)
        if step == n_step or not onward.any():
            break
        going = going[onward]
        last[going] = reached["next"][onward] % len(rows)
    return _stacks(rows, np.stack([starts, last]), depth), returns.astype(np.float32), discounts.astype(np.float32)


def _stacks(rows: Array, newest: Array, depth: int) -> Array:
    """Frames from before an episode's start get the slot past the last, which holds zeros."""
    slots, inside = np.empty((*newest.shape, depth), np.int64), np.ones(newest.shape, bool)
    slots[..., -1] = newest
    for frame in reversed(range(depth - 1)):
        inside &= ~rows["first"][newest]
        newest = rows["previous"][newest] % len(rows)
        slots[..., frame] = np.where(inside, newest, len(rows))
    return slots
