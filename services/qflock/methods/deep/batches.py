"""From rows of the replica to the minibatches that a loss is given."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from qflock.arrays import Array
from qflock.methods.deep.helper import Helper
from qflock.methods.deep.inputs import Parts
from qflock.methods.deep.losses import Batch, Inputs
from qflock.methods.deep.network import QNetwork
from qflock.methods.deep.noise import draw_noise
from qflock.methods.deep.recipe import is_built_in
from qflock.methods.deep.replica import Replica, Transitions
from qflock.methods.deep.targets import greedy_policy, log_softmax_policy, munchausen_bonus
from qflock.settings.schema import Settings

_PASS_BYTES = {"cpu": 1 << 20, "cuda": 1 << 28}  # of activations: a CPU is fastest within its cache
_WINDOWED_PASS_BYTES = 1 << 25  # The more images share a pass, the more of their windows repeat.
_WINDOWED_PASS_MINIBATCHES = 8  # Priorities stay as they are for so long.


class _Pass(NamedTuple):
    """All that the online network has no part in, for as many minibatches as share one pass of the target network."""

    states: list[Parts]  # for each minibatch
    next_states: list[Parts]
    next_outputs: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    allowed: Tensor
    next_allowed: Tensor
    log_chances: Tensor  # of the actions taken, if Munchausen's bonus needs them
    next_policy: Tensor | None  # None if the online network is to choose


class Batcher:
    def __init__(
        self,
        settings: Settings,
        online: QNetwork,
        target: QNetwork,
        replica: Replica,
        dtype: torch.dtype,
        helper: Helper,
    ) -> None:
        self._settings, self._online, self._target = settings, online, target
        self._replica, self._dtype, self._helper = replica, dtype, helper
        self._device = online.head.weight.device
        self._windowed = is_built_in(settings) and bool(online.windowed())
        self._online_chooses = settings.double and target is not online
        self.per_pass = max(1, self._minibatches_that_fit())

    def _minibatches_that_fit(self) -> int:
        settings, online = self._settings, self._online
        widest = max(*settings.hidden_sizes, 1, sum(source.width for source in online.sources.values()))
        if not self._windowed or settings.noisy:  # A pass has one draw of noise.
            return _PASS_BYTES[self._device.type] // (4 * widest * settings.batch_size)
        maps = sum(math.prod(image.shape[1:]) * at.filters // at.stride**2 for _, image, at in online.windowed())
        return min(_WINDOWED_PASS_BYTES // (4 * max(widest, maps) * settings.batch_size), _WINDOWED_PASS_MINIBATCHES)

    def draw_noise(self, minibatches: int, rng: np.random.Generator) -> Array:
        """A row for the target network, and one for each pass of the online one. Without `noisy` they are empty."""
        return draw_noise(rng, 1 + minibatches * (1 + self._online_chooses), sum(self._online.noise_sizes))

    def __call__(self, rows: Transitions, noise: Array) -> Iterator[Batch]:
        """The target network runs ahead. The online one sees each minibatch as it is asked for.

        The arrays may be tensors on the device already.
        """
        noises, size = iter(noise), self.per_pass * self._settings.batch_size
        self._target.shake(next(noises))
        parts = (Transitions(*(column[part] for column in rows)) for part in _slices(len(rows.actions), size))
        for ready in self._helper.ahead(self._prepare, parts):
            for index, part in enumerate(_slices(len(ready.actions), self._settings.batch_size)):
                yield self._minibatch(ready, index, part, noises)

    def _read(self, slots: Array) -> Parts:
        read = self._online.read_windows if self._windowed else self._online.read
        return read(self._replica.frames, slots, self._dtype)

    def _split(self, whole: Parts, length: int) -> list[Parts]:
        return [
            {name: each[part] for name, each in whole.items()} for part in _slices(length, self._settings.batch_size)
        ]

    def _read_minibatches(self, slots: Array) -> list[Parts]:
        """A part of some windows would carry all their rows, so those are found for each minibatch apart."""
        if self._windowed:
            return [self._read(slots[part]) for part in _slices(len(slots), self._settings.batch_size)]
        return self._split(self._read(slots), len(slots))

    @torch.no_grad()
    def _prepare(self, rows: Transitions) -> _Pass:
        target = self._target
        actions, returns, discounts, allowed, next_allowed = (
            torch.as_tensor(column, device=self._device)
            for column in (rows.actions, rows.returns, rows.discounts, rows.allowed, rows.next_allowed)
        )
        next_states = self._read(rows.next_slots)
        next_outputs = target.forward(next_states)
        logs = self._log_chances(rows.slots, allowed, actions) if self._settings.munchausen.enabled else returns
        policy = None
        if not self._online_chooses:
            policy, returns = self._aim(target.loss.values(next_outputs), next_allowed, returns, discounts, logs)
        now, then = self._read_minibatches(rows.slots), self._split(next_states, len(actions))
        if policy is None and self._windowed and len(then) > 1:
            then = self._read_minibatches(rows.next_slots)
        return _Pass(now, then, next_outputs, actions, returns, discounts, allowed, next_allowed, logs, policy)

    def _minibatch(self, ready: _Pass, index: int, part: slice, noises: Iterator[Array]) -> Batch:
        online = self._online
        now, then = ready.states[index], ready.next_states[index]
        returns, discounts, next_allowed = ready.returns[part], ready.discounts[part], ready.next_allowed[part]
        if ready.next_policy is None:
            with torch.no_grad():
                online.shake(next(noises))
                values = online.values(then)
                policy, returns = self._aim(values, next_allowed, returns, discounts, ready.log_chances[part])
        else:
            policy = ready.next_policy[part]
        online.shake(next(noises))
        return Batch(
            outputs=online.forward(now),
            actions=ready.actions[part],
            returns=returns,
            discounts=discounts,
            next_outputs=ready.next_outputs[part],
            next_policy=policy,
            allowed=ready.allowed[part],
            next_allowed=next_allowed,
            states=cast(Inputs, now),  # Only a loss of the user's looks at them.
            next_states=cast(Inputs, then),
            online=online,
            target=self._target,
        )

    def _log_chances(self, slots: Array, allowed: Tensor, actions: Tensor) -> Tensor:
        values = self._target.values(self._read(slots))
        logs = log_softmax_policy(values, allowed, self._settings.munchausen.temperature)
        return logs.gather(1, actions[:, None]).squeeze(1)

    def _aim(
        self, values: Tensor, allowed: Tensor, returns: Tensor, discounts: Tensor, taken: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The policy in the next states, and the returns that go with it."""
        options = self._settings.munchausen
        if not options.enabled:
            return greedy_policy(values, allowed), returns
        policy = log_softmax_policy(values, allowed, options.temperature).exp()
        return policy, returns + munchausen_bonus(taken, policy, discounts, options)


def _slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
