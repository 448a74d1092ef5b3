"""The replica against a slow twin that keeps whole episodes in lists."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from qflock.experience.chunk import EVENT, Chunk, Rows
from qflock.job import Job
from qflock.methods.deep.replica import Replica
from qflock.settings.schema import validate
from support import job_for

TASK = job_for("probes:Stamp-v0")[1].task
GAMMA = 0.9


class Twin:
    """Invents chunks for two subscriptions. Each row's observation is its number of arrival, plus 1."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.rows = []  # (the rows of its episode, its place among them, its event, its mask)
        self.episodes = {}
        self.sequences = [0, 0]

    def chunk(self):
        subscription, begin = int(self.rng.integers(2)), len(self.rows)
        lane_rows = self.rng.integers([1, 0, 0], 5)
        if self.rng.random() < 0.1:  # A chunk was lost, so these episodes have a gap.
            self.sequences[subscription] += 1
            for key in [key for key in self.episodes if key[0] == subscription]:
                self.episodes[key] = [-1]
        for lane in np.repeat(np.arange(3), lane_rows):
            self.add_row((subscription, lane))
        _, _, events, masks = zip(*self.rows[begin:], strict=True)
        observations = np.repeat(np.arange(begin, len(self.rows))[:, None] + 1, 4, 1).view(np.uint8)
        self.sequences[subscription] += 1
        rows = Rows(observations, np.array(list(events), EVENT), np.array(masks))
        return Chunk(subscription, self.sequences[subscription], 0, lane_rows, rows)

    def add_row(self, key):
        first = key not in self.episodes
        flags = (self.rng.random(3) < 0.12) & (not first)
        event = np.array([(self.rng.normal(), self.rng.integers(2), 1, first, *flags)], EVENT)[0]
        episode = self.episodes.setdefault(key, [])
        episode.append(len(self.rows))
        self.rows.append((episode, len(episode) - 1, event, self.rng.random(2) < 0.5))
        if flags[:2].any():
            del self.episodes[key]

    def transition(self, row, oldest, depth, n_step):
        episode, place, event, _ = self.rows[row]
        if event["first"] or min(episode[max(0, place - depth) : place]) < oldest:
            return None
        total, discount = 0, 1
        for last in range(place, min(place + n_step, len(episode))):
            step = self.rows[episode[last]][2]
            total, discount = total + discount * step["reward"], discount * GAMMA
            if step["terminated"] or step["life_lost"]:
                discount = 0
                break
        before, after = (
            [episode[i] + 1 if i >= 0 else 0 for i in range(end - depth + 1, end + 1)] for end in (place - 1, last)
        )
        return before, int(event["action"]), total, discount, after, self.rows[episode[last]][3].tolist()


def replica_of(capacity, depth=1, n_step=1):
    values = {
        "env": "",
        "replay": {"capacity": capacity},
        "frame_stack": depth,
        "n_step": n_step,
        "gamma": GAMMA,
    }
    return Replica(Job(validate(values), TASK), torch.device("cpu"))


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 4), st.integers(1, 5))
def test_the_replica_agrees_with_its_twin(seed, capacity, depth, n_step):
    twin, replica = Twin(seed), replica_of(capacity, depth, n_step)
    for _ in range(15):
        replica.add(twin.chunk())
        oldest = max(0, len(twin.rows) - capacity)
        expected = {row: twin.transition(row, oldest, depth, n_step) for row in range(oldest, len(twin.rows))}
        whole = [row for row, transition in expected.items() if transition]
        assert replica.since(0).tolist() == whole
        drawn = replica.draw(8, twin.rng)
        assert set(drawn) <= set(whole)
        assert len(drawn) == (8 if whole else 0)

        batch, stamps = replica.transitions(np.array(whole, int)), replica.frames.numpy().view(np.int64)[:, 0]
        for i, row in enumerate(whole):
            before, action, total, discount, after, allowed = expected[row]
            assert (stamps[batch.slots[i]].tolist(), stamps[batch.next_slots[i]].tolist()) == (before, after)
            assert (batch.actions[i], batch.next_allowed[i].tolist()) == (action, allowed)
            assert (batch.returns[i], batch.discounts[i]) == pytest.approx((total, discount), abs=1e-5)


@pytest.mark.parametrize(("capacity", "depth"), [(60, 1), (14, 4)])
def test_sampling_is_uniform(capacity, depth):
    twin, replica = Twin(3), replica_of(capacity, depth)
    for _ in range(30):
        replica.add(twin.chunk())
    rows, counts = np.unique(replica.draw(50_000, twin.rng), return_counts=True)
    assert rows.tolist() == replica.since(0).tolist()
    assert chisquare(counts).pvalue > 0.01
