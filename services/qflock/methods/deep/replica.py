"""The learner's own copy of the replay window: one ring for all actors, with each frame stored once."""

from typing import NamedTuple

import numpy as np
import torch

from qflock.arrays import Array
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.methods.deep.graphs import pinned
from qflock.methods.deep.links import LINKED_ROW, keep_whole, unroll

_DEVICE_SHARE = 0.7  # of the GPU's free memory; the rest is for training


class Transitions(NamedTuple):
    slots: Array  # [batch, frame_stack], into `Replica.frames`
    actions: Array
    returns: Array
    discounts: Array  # γᵐ for a window of m steps, or 0 if it ends in a terminal state
    next_slots: Array
    allowed: Array  # [batch, actions]
    next_allowed: Array


class Replica:
    """Frames lie on the device if they fit. The links, which are small, always stay on the host."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self._settings = job.settings
        self._action_count = job.actions.count
        self.capacity = job.settings.replay.capacity
        shape = (self.capacity + 1, job.layout.width)  # The extra row stays zero, and pads stacks.
        if device.type == "cuda" and shape[0] * shape[1] < _DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]:
            self.frames = torch.zeros(shape, dtype=torch.uint8, device=device)
        else:
            self.frames = torch.from_numpy(np.zeros(shape, np.uint8))  # Pages are taken as they fill.
        self._rows = np.zeros(self.capacity, LINKED_ROW)
        self._masks = np.zeros((self.capacity, -(-self._action_count // 8)), np.uint8)
        self._tails: dict[int, tuple[int, Array]] = {}  # subscription → next sequence, each lane's last row
        self.added = 0
        self.gamma = job.settings.gamma

    @property
    def oldest(self) -> int:
        return max(0, self.added - self.capacity)

    def __len__(self) -> int:
        return self.added - self.oldest

    def add(self, chunk: Chunk) -> None:
        observations, events, masks = chunk.rows
        numbers = self.added + np.arange(len(events))
        rows = np.zeros(len(events), LINKED_ROW)
        rows["previous"], rows["next"] = self._predecessors(chunk, numbers), -1
        rows["reward"] = events["reward"].clip(-1, 1) if self._settings.clip_rewards else events["reward"]
        rows["action"], rows["first"] = events["action"], events["first"]
        life_ends = events["life_lost"] & self._settings.atari.life_loss_ends_bootstrap
        rows["terminal"] = events["terminated"] | life_ends

        self.added += len(events)
        kept = slice(-self.capacity, None)
        slots = numbers[kept] % self.capacity
        self._rows[slots] = rows[kept]
        self._masks[slots] = np.packbits(masks[kept], axis=1)
        if self.frames.is_cpu:
            self.frames.numpy()[slots] = observations[kept]
        else:
            places, new = (
                pinned(part).to(self.frames.device, non_blocking=True) for part in (slots, observations[kept])
            )
            self.frames.index_copy_(0, places, new)
        linked = rows["previous"] >= self.oldest
        self._rows["next"][rows["previous"][linked] % self.capacity] = numbers[linked]

    def _predecessors(self, chunk: Chunk, numbers: Array) -> Array:
        sequence, tails = self._tails.get(chunk.subscription, (None, numbers))
        if sequence != chunk.sequence:
            tails = np.full(len(chunk.lane_rows), -1)
        used = chunk.lane_rows > 0
        ends = chunk.lane_rows.cumsum()[used]
        previous = numbers - 1
        previous[ends - chunk.lane_rows[used]] = tails[used]
        previous[chunk.rows.events["first"]] = -1
        tails[used] = numbers[ends - 1]
        self._tails[chunk.subscription] = (chunk.sequence + 1, tails)
        return previous

    def forget(self, subscription: int) -> None:
        self._tails.pop(subscription, None)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Rows that end a whole transition, drawn uniformly; none, if there are no such rows."""
        drawn = self.whole(self.oldest + rng.integers(len(self), size=5 * count // 2 + 32))
        if len(drawn) >= count:
            return drawn[:count]
        every = self.since(self.oldest)
        return rng.choice(every, count) if len(every) else every

    def since(self, row: int) -> Array:
        """The rows from this one on that end a whole transition, in order of arrival."""
        return self.whole(np.arange(max(row, self.oldest), self.added))

    def whole(self, candidates: Array) -> Array:
        return keep_whole(self._rows, self.oldest, candidates, self._settings.frame_stack)

    def transitions(self, arrivals: Array) -> Transitions:
        settings = self._settings
        slots, returns, discounts = unroll(self._rows, arrivals, settings.frame_stack, settings.n_step, self.gamma)
        allowed = np.unpackbits(self._masks[slots[:, :, -1]], axis=2, count=self._action_count).view(bool)
        actions = self._rows["action"][arrivals % self.capacity].astype(np.int64)
        return Transitions(slots[0], actions, returns, discounts, slots[1], *allowed)
