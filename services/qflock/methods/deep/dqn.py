"""Deep Q-learning, with replay and the target network each switchable."""

import copy
import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from qflock.arrays import Array, Weights
from qflock.errors import RunFailed
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.methods import State
from qflock.methods.deep import hardware
from qflock.methods.deep.losses import LOSSES, q_targets
from qflock.methods.deep.network import QNetwork, to_numpy
from qflock.methods.deep.optimizers import Optimizer
from qflock.methods.deep.replica import Replica
from qflock.methods.schedules import learning_rate
from qflock.seeds import Use, draw_seeds, stream

_BLOCK_BYTES = {"cpu": 1 << 20, "cuda": 1 << 28}  # of activations: a CPU is fastest within its cache
_CALIBRATION_ROWS = 4096


class DQN:
    def __init__(self, job: Job, device: torch.device) -> None:
        self._settings = settings = job.settings
        self._device = device
        self._dtype = hardware.choose_dtype(job, self._device)
        precision, threads = str(self._dtype).removeprefix("torch."), torch.get_num_threads()
        self.hardware = {"device": str(device), "precision": precision, "threads": threads}
        self._rng = stream(settings.seed, Use.LEARNER)
        self.online = QNetwork(job, *draw_seeds(self._rng, 1)).to(self._device)
        self.target = copy.deepcopy(self.online) if settings.target_network.enabled else self.online
        self.replica = Replica(job, self._device)
        self._parameters = list(self.online.parameters())
        self._optimizer = Optimizer(self._parameters, settings.optimizer, settings.batch_size)
        self._loss = LOSSES[settings.loss]
        self.memory_rows = self.replica.capacity
        self.updates = self.samples = 0
        self._untrained = 0  # Without replay, the first row that is still to be trained on.
        self._totals = np.zeros(3)  # updates, loss and Q since the last report

        widest = max(*settings.hidden_sizes, 1, sum(source.width for source in self.online.sources))
        self._block_updates = max(1, _BLOCK_BYTES[self._device.type] // (4 * widest * settings.batch_size))

    def learn(self, chunk: Chunk, steps: int) -> None:
        settings = self._settings
        self.replica.add(chunk)
        if steps <= settings.warmup_steps:
            self._untrained = self.replica.added
        due = math.floor(settings.samples_per_step * (steps - settings.warmup_steps) / settings.batch_size)
        rate = float(learning_rate(settings, steps))
        with torch.enable_grad():
            while self.updates < due and len(arrivals := self._next_block(due - self.updates)):
                if not self.updates:
                    self._calibrate()
                self._train(arrivals, rate)
                if self.updates % settings.target_network.period_updates == 0:
                    self._copy_to_target()

    def _next_block(self, owed: int) -> Array:
        """Rows for as many minibatches as can share one pass of the target network."""
        batch, target = self._settings.batch_size, self._settings.target_network
        frozen_for = target.period_updates - self.updates % target.period_updates if target.enabled else 1
        size = batch * min(owed, frozen_for, self._block_updates)
        if self._settings.replay.enabled:
            return self.replica.draw(size, self._rng)
        fresh = self.replica.since(self._untrained)[:size]
        fresh = fresh[: len(fresh) - len(fresh) % batch]
        if len(fresh):
            self._untrained = int(fresh[-1]) + 1
        return fresh

    def _train(self, arrivals: Array, rate: float) -> None:
        batch = self.replica.transitions(arrivals)
        actions, returns, discounts, allowed = (
            torch.as_tensor(column, device=self._device)
            for column in (batch.actions[:, None], batch.returns, batch.discounts, batch.next_allowed)
        )
        with torch.no_grad():
            next_states = self.online.read(self.replica.frames, batch.next_slots, self._dtype)
            next_values = self.target.forward(next_states)
            targets = q_targets(returns, discounts, next_values, next_values, allowed)
            states = self.online.read(self.replica.frames, batch.slots, self._dtype)

        losses, chosen, size = [], [], self._settings.batch_size
        for part in (slice(start, start + size) for start in range(0, len(arrivals), size)):
            if self._settings.double and self.target is not self.online:
                with torch.no_grad():
                    choosing = self.online.forward([piece[part] for piece in next_states])
                target = q_targets(returns[part], discounts[part], next_values[part], choosing, allowed[part])
            else:
                target = targets[part]
            values = self.online.forward([piece[part] for piece in states]).gather(1, actions[part]).squeeze(1)
            loss = self._loss(values, target)
            self._optimizer.step(torch.autograd.grad(loss, self._parameters), rate)
            losses.append(loss.detach())
            chosen.append(values.detach())

        self._totals += (len(losses), torch.stack(losses).sum().item(), torch.cat(chosen).sum().item() / size)
        self.updates += len(losses)
        self.samples += len(arrivals)
        if not np.isfinite(self._totals).all():
            raise RunFailed(
                f"dqn diverged: the loss is NaN or infinite by update {self.updates:,}. "
                "Try a lower learning_rate, or smaller rewards (clip_rewards)"
            )

    def _calibrate(self) -> None:
        if self._settings.normalize_observations:
            slots = np.arange(0, len(self.replica), math.ceil(len(self.replica) / _CALIBRATION_ROWS))
            for source in self.online.sources:
                source.calibrate(self.replica.frames, slots[:, None])

    def _copy_to_target(self) -> None:
        if self.target is not self.online:
            with torch.no_grad():
                torch._foreach_copy_(list(self.target.parameters()), list(self._parameters))

    def forget(self, subscription: int) -> None:
        self.replica.forget(subscription)

    def iterations(self, last: bool) -> Iterator[None]:
        return iter(())

    def horizon(self) -> None:
        return None

    def weights(self) -> Weights:
        return self.online.export()

    def report(self) -> dict[str, float]:
        (count, loss, values), self._totals = self._totals.tolist(), np.zeros(3)
        means = {"loss": loss / count, "q_mean": values / count} if count else {}
        return {**means, "replay_size": len(self.replica)}

    def _tensors(self) -> dict[str, Tensor]:
        groups = {
            "online": self.online.state_dict(),
            "target": dict(self.target.named_parameters()),
            "optimizer": self._optimizer.tensors(),
        }
        return {f"{group}.{name}": tensor for group in groups for name, tensor in groups[group].items()}

    def state(self) -> State:
        values = {
            "updates": self.updates,
            "samples": self.samples,
            "untrained_rows": self.replica.added - self._untrained,
            "rng": self._rng.bit_generator.state,
        }
        return State({name: to_numpy(tensor) for name, tensor in self._tensors().items()}, values)

    def restore(self, state: State, recent: Iterable[Chunk]) -> None:
        for name, tensor in self._tensors().items():
            tensor.detach().copy_(torch.tensor(state.arrays[name]))
        for chunk in recent:
            self.replica.add(chunk)
        self.updates, self.samples = state.values["updates"], state.values["samples"]
        self._untrained = self.replica.added - state.values["untrained_rows"]
        self._rng.bit_generator.state = state.values["rng"]
