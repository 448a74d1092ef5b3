"""The newest steps, kept as observations so that features take no room."""

import numpy as np

from qflock.arrays import Array
from qflock.methods.classic.steps import Batch, Steps


class Memory:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._columns: list[Array] = []
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, batch: Batch) -> None:
        steps = batch.steps.select(slice(-self._capacity, None))
        columns = [batch.observations[steps.now], batch.observations[steps.then], *steps]
        if not self._columns:  # Pages are taken as they fill.
            self._columns = [np.zeros((self._capacity, *column.shape[1:]), column.dtype) for column in columns]
        slots = (self._added + np.arange(len(steps.now))) % self._capacity
        for kept, column in zip(self._columns, columns, strict=True):
            kept[slots] = column
        self._added += len(slots)

    def take(self, ages: Array) -> Batch:
        """The steps at these places, counted from the oldest, as steps that do not follow one another.

        Where one ends in the state that the next starts from, they share a row, so its features are worked out once.
        """
        slots, count = (self._added - len(self) + ages) % self._capacity, len(ages)
        before, after, *columns = (column[slots] for column in self._columns)
        apart = np.ones(count, bool)
        apart[:-1] = (after[:-1] != before[1:]).any(1)
        steps = Steps(*columns)._replace(
            now=np.arange(count),
            then=np.where(apart, count + apart.cumsum() - 1, 1 + np.arange(count)),
            carry=np.zeros(count),
            lane=np.zeros(count, np.int64),
        )
        return Batch(np.concatenate([before, after[apart]]), steps)
