"""From rows of the replica to the minibatches that a loss is given."""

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
from qflock.methods.deep.recipe import is_built_in
from qflock.methods.deep.replica import Replica, Transitions
from qflock.methods.deep.targets import greedy_policy, log_softmax_policy, munchausen_bonus
from qflock.settings.schema import Settings

_PASS_BYTES = {"cpu": 1 << 20, "cuda": 1 << 28}  # of activations: a CPU is fastest within its cache


class _Pass(NamedTuple):
    """All that the online network has no part in, for as many minibatches as share one pass of the target network."""

    states: Parts
    next_states: Parts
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
        self._read = online.read_windows if is_built_in(settings) else online.read
        widest = max(*settings.hidden_sizes, 1, sum(source.width for source in online.sources.values()))
        self.per_pass = max(1, _PASS_BYTES[self._device.type] // (4 * widest * settings.batch_size))  # minibatches

    def __call__(self, arrivals: Array, rng: np.random.Generator) -> Iterator[Batch]:
        """The target network runs ahead. The online one sees each minibatch as it is asked for."""
        rows, size = self._replica.transitions(arrivals), self.per_pass * self._settings.batch_size
        self._target.shake(rng)
        parts = (Transitions(*(column[part] for column in rows)) for part in _slices(len(arrivals), size))
        for ready in self._helper.ahead(self._prepare, parts):
            for part in _slices(len(ready.actions), self._settings.batch_size):
                yield self._minibatch(ready, part, rng)

    @torch.no_grad()
    def _prepare(self, rows: Transitions) -> _Pass:
        online, target, frames = self._online, self._target, self._replica.frames
        actions, returns, discounts, allowed, next_allowed = (
            torch.as_tensor(column, device=self._device)
            for column in (rows.actions, rows.returns, rows.discounts, rows.allowed, rows.next_allowed)
        )
        next_states = self._read(frames, rows.next_slots, self._dtype)
        next_outputs = target.forward(next_states)
        states = self._read(frames, rows.slots, self._dtype)
        logs = self._log_chances(states, allowed, actions) if self._settings.munchausen.enabled else returns
        policy = None
        if target is online or not self._settings.double:
            policy, returns = self._aim(target.loss.values(next_outputs), next_allowed, returns, discounts, logs)
        return _Pass(
            states, next_states, next_outputs, actions, returns, discounts, allowed, next_allowed, logs, policy
        )

    def _minibatch(self, ready: _Pass, part: slice, rng: np.random.Generator) -> Batch:
        online = self._online
        now, then = ({name: piece[part] for name, piece in both.items()} for both in (ready.states, ready.next_states))
        returns, discounts, next_allowed = ready.returns[part], ready.discounts[part], ready.next_allowed[part]
        if ready.next_policy is None:
            with torch.no_grad():
                online.shake(rng)
                values = online.values(then)
                policy, returns = self._aim(values, next_allowed, returns, discounts, ready.log_chances[part])
        else:
            policy = ready.next_policy[part]
        online.shake(rng)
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

    def _log_chances(self, states: Parts, allowed: Tensor, actions: Tensor) -> Tensor:
        logs = log_softmax_policy(self._target.values(states), allowed, self._settings.munchausen.temperature)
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
