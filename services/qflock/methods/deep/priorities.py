"""Prioritised replay (Schaul et al. 2016): row i is drawn with chance pᵢ^α / Σ p^α."""

import numba
import numpy as np

from qflock.arrays import Array, Weights
from qflock.errors import RunFailed
from qflock.methods.deep.replica import Replica
from qflock.settings.schema import Prioritised

_LEAST = 1e-6  # A row that is fitted exactly can still be drawn.


class Priorities:
    """A sum tree over the replica's rows. Node i holds the sum of nodes 2i and 2i + 1, and the leaves come last."""

    def __init__(self, replica: Replica, options: Prioritised) -> None:
        self._replica, self._exponent = replica, options.exponent
        self._tree = np.zeros(2 << (replica.capacity - 1).bit_length())
        self._leaves = self._tree[len(self._tree) // 2 :]
        self._highest = 1.0
        self._known = 0
        self._shift = 0  # A restore numbers the rows anew. With this they keep their leaves, and so their draws.

    def admit(self) -> None:
        """Rows that have arrived get the highest priority so far, so that each is soon drawn."""
        replica = self._replica
        self._set(np.arange(max(self._known, replica.oldest), replica.added), 0.0)
        self._set(replica.since(self._known), self._highest)
        self._known = replica.added

    def draw(self, batches: int, size: int, rng: np.random.Generator) -> Array:
        """Each minibatch takes one row from each of `size` equal shares of the total. None, if no row is whole."""
        replica = self._replica
        while self._tree[1] > 0:
            shares = (np.arange(size) + rng.random((batches, size))).ravel() / size
            rows: Array = replica.oldest + (_find(self._tree, shares) - self._shift - replica.oldest) % replica.capacity
            if len(whole := replica.whole(rows)) == len(rows):
                return rows
            self._set(np.setdiff1d(rows, whole), 0.0)  # The frames before them have been overwritten.
        return np.zeros(0, np.int64)

    def weights(self, rows: Array, size: int, correction: float) -> Array:
        """chance^−β, as a share of the largest in its minibatch."""
        leaves = self._leaves[self._slots(rows)].reshape(-1, size)
        return np.asarray((leaves.min(1, keepdims=True) / leaves) ** correction, np.float32).ravel()

    def update(self, rows: Array, priorities: Array) -> None:
        if priorities.shape != rows.shape or not np.isfinite(priorities).all():  # A NaN would end all drawing.
            raise RunFailed("loss: its `priorities` must give one finite number for each sample")
        leaves = np.maximum(priorities, _LEAST, dtype=float) ** self._exponent
        self._highest = max(self._highest, leaves.max())
        kept = rows >= self._replica.oldest
        self._set(rows[kept], leaves[kept])

    def _set(self, rows: Array, leaves: Array | float) -> None:
        _assign(self._tree, self._slots(rows), np.full(len(rows), leaves))

    def _slots(self, rows: Array) -> Array:
        return np.asarray((rows + self._shift) % self._replica.capacity)

    def state(self) -> Weights:
        replica = self._replica
        return {
            "priorities.rows": self._leaves[self._slots(np.arange(replica.oldest, replica.added))],  # oldest first
            "priorities.first_slot": self._slots(np.array([replica.oldest])),
            "priorities.highest": np.array(self._highest),
        }

    def restore(self, arrays: Weights) -> None:
        self._highest, self._known = arrays["priorities.highest"].item(), self._replica.added
        self._shift = arrays["priorities.first_slot"].item() - self._replica.oldest
        self._set(np.arange(self._replica.oldest, self._replica.added), arrays["priorities.rows"])


@numba.njit(cache=True, nogil=True)
def _assign(tree: Array, slots: Array, leaves: Array) -> None:
    """Sums are worked out afresh, so rounding cannot build up."""
    for index, slot in enumerate(slots):
        node = len(tree) // 2 + slot
        tree[node] = leaves[index]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@numba.njit(cache=True, nogil=True)
def _find(tree: Array, shares: Array) -> Array:
    """The slots at these shares of the total. However the sums round, an empty branch is never entered."""
    slots = np.empty(len(shares), np.int64)
    for index, share in enumerate(shares):
        node, rest = 1, share * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:
                rest -= tree[node]
                node += 1
        slots[index] = node - len(tree) // 2
    return slots
