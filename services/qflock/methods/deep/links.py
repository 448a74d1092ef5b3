"""Walks along the links between rows that are neighbours in time.

Rows are numbered in order of arrival, and row i lies in slot i mod capacity. A link is a row number,
so a link to an overwritten row shows by being below `oldest`. A missing link is −1.
"""

import numba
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


@numba.njit(cache=True, nogil=True)
def keep_whole(rows: Array, oldest: int, candidates: Array, depth: int) -> Array:
    """The candidates that end a transition whose first state still has all `depth` of its frames."""
    kept = np.empty_like(candidates)
    count = 0
    for candidate in candidates:
        row = candidate
        whole = not rows[row % len(rows)]["first"]
        for _ in range(depth):
            if rows[row % len(rows)]["first"]:
                break
            row = rows[row % len(rows)]["previous"]
            if row < oldest:
                whole = False
                break
        kept[count] = candidate
        count += whole
    return kept[:count]


@numba.njit(cache=True, nogil=True)
def unroll(rows: Array, arrivals: Array, depth: int, n_step: int, gamma: float) -> tuple[Array, Array, Array]:
    """The n-step transition that begins with the step into each of `arrivals`.

    Gives the slots of both states' frames [2, batch, depth], R = Σ γᵏ rₖ, and the discount: γᵐ after
    m steps, or 0 at a terminal row. A window ends early where its future is missing. Frames from
    before an episode's start get the slot past the last, which holds zeros.
    """
    capacity = len(rows)
    slots = np.full((2, len(arrivals), depth), capacity)
    returns = np.empty(len(arrivals), np.float32)
    discounts = np.empty(len(arrivals), np.float32)
    for b, arrival in enumerate(arrivals):
        last, total, discount = arrival, 0.0, 1.0
        for step in range(1, n_step + 1):
            row = rows[last % capacity]
            total += discount * row["reward"]
            discount = 0.0 if row["terminal"] else discount * gamma
            if row["terminal"] or row["next"] < 0 or step == n_step:
                break
            last = row["next"]
        returns[b], discounts[b] = total, discount
        for state, newest in enumerate((rows[arrival % capacity]["previous"], last)):
            for frame in range(depth - 1, -1, -1):
                slots[state, b, frame] = newest % capacity
                if rows[newest % capacity]["first"]:
                    break
                newest = rows[newest % capacity]["previous"]
    return slots, returns, discounts
