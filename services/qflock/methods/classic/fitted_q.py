"""Fitted Q-iteration (Ernst et al. 2005), for the models that have no gradient."""

from collections.abc import Iterable, Iterator

import numpy as np

from qflock.arrays import Array, Weights
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.methods import State
from qflock.methods.classic.averagers import AveragedQ
from qflock.methods.classic.rounds import InRounds
from qflock.methods.classic.steps import Batch
from qflock.seeds import draw_seeds

_SETTLED = 1e-4  # of the largest target


def _distinct(rows: Array) -> tuple[Array, Array]:
    """The distinct rows, and where each row lies among them."""
    rows = np.ascontiguousarray(rows)
    _, first, places = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return rows[first], places


class FittedQ(InRounds):
    """Q ← the model's fit to r + γ max Q(s′, ·), again and again.

    Trees are grown anew only at iterations 1, 2, 4, 8 and so on. In between their leaves are refitted,
    which is far cheaper, and is a contraction.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job, "greedy")
        self.q = AveragedQ(job)

    def fit(self, data: Batch) -> Iterator[dict[str, float]]:
        q, steps = self.q, data.steps
        states, state_of = _distinct(data.observations)
        inputs = [q.inputs(states, head) for head in range(q.heads)]
        groups = []  # for each averager: its steps, its distinct points, and each step's place among them
        for index, part in enumerate(q.parts):
            if len(mine := np.flatnonzero(q.shared | (steps.head == index))):
                pairs, places = _distinct(np.stack([state_of[steps.now[mine]], steps.head[mine]], 1))
                points = np.zeros((len(pairs), inputs[0].shape[1]))
                for head in range(q.heads):
                    points[pairs[:, 1] == head] = inputs[head][pairs[pairs[:, 1] == head, 0]]
                groups.append((part, mine, points, places, np.bincount(places).astype(float)))

        values, before, pools = q(states[:, None]), None, {}
        for number in range(1, self.settings.max_iterations + 1):
            later = np.where(steps.allowed, values[state_of[steps.then]], -np.inf).max(1)
            targets = steps.reward + steps.discount * later
            regrow = number == 1 or (q.parts[0].adapts and number.bit_count() == 1)
            for part, mine, points, places, counts in groups:
                means = np.bincount(places, targets[mine]) / counts
                if regrow:
                    pools[part] = part.grow(points, counts, means, *draw_seeds(self.rng, 1))
                part.arrays = part.arrays | {"values": pools[part] @ means}
            if regrow:
                reaches = {h: q.part(h).reach(inputs[h]) for h in range(q.heads) if q.part(h).arrays}
            for head, reach in reaches.items():
                values[:, head] = reach @ q.part(head).arrays["values"]
            change = np.abs(targets - (0 if before is None else before)).max()
            yield {"target_change": float(change)}
            if before is not None and change <= _SETTLED * np.abs(targets).max():
                break
            before = targets

    def weights(self) -> Weights:
        return self.q.export()  # Arrays are replaced and never changed, so they need no copy.

    def state(self) -> State:
        return super().state()._replace(arrays=self.q.export())

    def restore(self, state: State, recent: Iterable[Chunk]) -> None:
        super().restore(state, recent)
        self.q.load(state.arrays)
