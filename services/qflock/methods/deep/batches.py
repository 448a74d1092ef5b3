"""From rows of the replica to the minibatches that a loss is given."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from qflock.arrays import Array
from qflock.methods.deep.losses import Batch, Inputs
from qflock.methods.deep.network import QNetwork
from qflock.methods.deep.replica import Replica
from qflock.methods.deep.targets import greedy_policy, log_softmax_policy, munchausen_bonus
from qflock.settings.schema import Settings


class Batcher:
    def __init__(
        self, settings: Settings, online: QNetwork, target: QNetwork, replica: Replica, dtype: torch.dtype
    ) -> None:
        self._settings, self._online, self._target = settings, online, target
        self._replica, self._dtype = replica, dtype
        self._device = online.head.weight.device
        self._double = settings.double and target is not online

    def __call__(self, arrivals: Array, rng: np.random.Generator) -> Iterator[Batch]:
        """The target network sees all the rows at once. The online one sees each minibatch as it is asked for."""
        online, target, size = self._online, self._target, self._settings.batch_size
        rows = self._replica.transitions(arrivals)
        actions, returns, discounts, allowed, next_allowed = (
            torch.as_tensor(column, device=self._device)
            for column in (rows.actions, rows.returns, rows.discounts, rows.allowed, rows.next_allowed)
        )
        with torch.no_grad():
            target.shake(rng)
            next_states = online.read(self._replica.frames, rows.next_slots, self._dtype)
            next_outputs = target.forward(next_states)
            states = online.read(self._replica.frames, rows.slots, self._dtype)
            taken = self._log_chances(states, allowed, actions) if self._settings.munchausen.enabled else returns
            if not self._double:
                policy, returns = self._aim(target.loss.values(next_outputs), next_allowed, returns, discounts, taken)

        for part in (slice(start, start + size) for start in range(0, len(arrivals), size)):
            now, then = ({name: piece[part] for name, piece in inputs.items()} for inputs in (states, next_states))
            if self._double:
                with torch.no_grad():
                    online.shake(rng)
                    aim = self._aim(
                        online.values(then), next_allowed[part], returns[part], discounts[part], taken[part]
                    )
            else:
                aim = policy[part], returns[part]
            online.shake(rng)
            yield Batch(
                outputs=online.forward(now),
                actions=actions[part],
                returns=aim[1],
                discounts=discounts[part],
                next_outputs=next_outputs[part],
                next_policy=aim[0],
                allowed=allowed[part],
                next_allowed=next_allowed[part],
                states=now,
                next_states=then,
                online=online,
                target=target,
            )

    def _log_chances(self, states: Inputs, allowed: Tensor, actions: Tensor) -> Tensor:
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
