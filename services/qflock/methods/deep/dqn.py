"""Deep Q-learning. Every variant is a setting of this one agent."""

import copy
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor

from qflock.arrays import Array, Weights
from qflock.errors import BadInput, RunFailed
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.methods import State
from qflock.methods.deep import hardware
from qflock.methods.deep.batches import Batcher
from qflock.methods.deep.descent import Descent
from qflock.methods.deep.graphs import Graphed
from qflock.methods.deep.helper import Helper
from qflock.methods.deep.network import QNetwork, fill, to_numpy
from qflock.methods.deep.recipe import is_built_in
from qflock.methods.deep.replica import Replica, Transitions
from qflock.methods.schedules import discount, learning_rate, linear
from qflock.seeds import Use, draw_seeds, stream

_AHEAD_UPDATES, _PRIORITISED_AHEAD_UPDATES = 64, 8  # drawn at once for a helper; priorities are that much out of date
_GRAPH_UPDATES = 32
_CALIBRATION_ROWS = 4096


def _check_losses(losses: object, size: int) -> None:
    if (given := list(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__) != [size]:
        raise RunFailed(f"loss: it must return a number for each sample, [{size}] (got {given})")
    if not getattr(losses, "requires_grad", False):
        raise RunFailed("loss: its result has no gradient; build it from batch.taken or batch.outputs")


class DQN:
    def __init__(self, job: Job, device: torch.device, thread: Executor | None = None) -> None:
        self._settings = settings = job.settings
        self._device, dtype = device, hardware.choose_dtype(job, device)
        precision, threads = str(dtype).removeprefix("torch."), torch.get_num_threads() * (2 if thread else 1)
        self.hardware = {"device": str(device), "precision": precision, "threads": threads}
        self._rng = stream(settings.seed, Use.LEARNER)
        (self._seed,) = draw_seeds(self._rng, 1)
        self.online = QNetwork(job, self._seed).to(device)
        self.target = copy.deepcopy(self.online).eval() if settings.target_network.enabled else self.online
        self._networks = {self.online, self.target}
        for network in self._networks:
            network.lower(dtype)
        self.replica = Replica(job, device)
        self.priorities = None
        if settings.prioritised.enabled:
            from qflock.methods.deep.priorities import Priorities  # It loads numba, which takes a second.

            self.priorities = Priorities(self.replica, settings.prioritised)
        self._batches = Batcher(settings, self.online, self.target, self.replica, dtype, helper := Helper(thread))
        self._descent = Descent(self.online, settings, helper)
        self._target_weights = self.target.trained()[1]
        self.memory_rows = self.replica.capacity
        self.updates = self.samples = 0
        self._untrained = 0  # Without replay, the first row that is still to be trained on.
        self._sums = torch.zeros(2, dtype=torch.float64, device=device)  # of the loss and Q, since the last report
        self._reported = 0  # updates
        ahead = _PRIORITISED_AHEAD_UPDATES if self.priorities else _AHEAD_UPDATES
        self._block_updates = max(self._batches.per_pass, ahead * hardware.splits_into_jobs(job))
        # Code of the user's may branch on values, or keep count in Python, which a recording would not repeat.
        graphed = settings.cuda_graphs and self.replica.frames.is_cuda and is_built_in(settings)
        self._graphs = Graphed(self._update, device) if graphed else None

    def learn(self, chunk: Chunk, steps: int) -> None:
        settings, copies = self._settings, self._settings.target_network
        self.replica.add(chunk)
        self.replica.gamma = discount(settings, steps)
        if self.priorities:
            self.priorities.admit()
        if steps <= settings.warmup_steps:
            self._untrained = self.replica.added
        due = math.floor(settings.samples_per_step * (steps - settings.warmup_steps) / settings.batch_size)
        with torch.enable_grad(), hardware.seeded(self._device, self._seed + self.updates):
            while self.updates < due and len(arrivals := self._next_block(due - self.updates)):
                if not self.updates and settings.normalize_observations and settings.start_from is None:
                    self._calibrate()
                self._train(arrivals, steps)
                if copies.enabled and self.updates % copies.period_updates == 0:
                    self._move_target(copies.tau)

    def _next_block(self, owed: int) -> Array:
        """Rows for minibatches between which the target network stays as it is."""
        batch, target = self._settings.batch_size, self._settings.target_network
        frozen_for = target.period_updates - self.updates % target.period_updates if target.enabled else 1
        count = min(owed, frozen_for, self._block_updates)
        if self._graphs:  # Each length needs a graph of its own.
            count = min(1 << count.bit_length() - 1, _GRAPH_UPDATES)
        if self.priorities:
            return self.priorities.draw(count, batch, self._rng)
        if self._settings.replay.enabled:
            return self.replica.draw(count * batch, self._rng)
        fresh = self.replica.since(self._untrained)[: count * batch]
        fresh = fresh[: len(fresh) - len(fresh) % batch]
        if len(fresh):
            self._untrained = int(fresh[-1]) + 1
        return fresh

    def _train(self, arrivals: Array, steps: int) -> None:
        """On a GPU this only queues the work, unless priorities must come back."""
        count = len(arrivals) // self._settings.batch_size
        rate = np.array(learning_rate(self._settings, steps))
        noise, weights = self._batches.draw_noise(count, self._rng), self._importance(arrivals, steps)
        priorities = (self._graphs or self._update)(rate, noise, weights, *self.replica.transitions(arrivals))
        self.updates += count
        self.samples += len(arrivals)
        if self._sums.is_cpu or self.priorities:
            self._checked_sums()
        if self.priorities:
            self.priorities.update(arrivals, torch.cat(priorities).numpy(force=True))

    def _update(self, rate: Array | Tensor, noise: Array, weights: Array, *rows: Array) -> list[Tensor]:
        """All the device's work for a block. Gives each minibatch's priorities. In a graph the arrays are tensors."""
        size, loss_of = self._settings.batch_size, self.online.loss
        step = rate.float() if isinstance(rate, Tensor) else float(rate)
        importance = torch.as_tensor(weights, device=self._device).view(-1, size)
        means, taken, priorities = [], [], []
        for index, batch in enumerate(self._batches(Transitions(*rows), noise)):
            losses = loss_of.forward(batch)
            _check_losses(losses, size)
            mean = (losses * importance[index] if self.priorities else losses).mean()
            self._descent.step(mean, step)
            means.append(mean.detach())
            taken.append(batch.taken.detach())
            if self.priorities:
                with torch.no_grad():
                    priorities.append(loss_of.priorities(batch, losses.detach()))
        with torch.no_grad():
            self._sums += torch.stack([torch.stack(means).sum(), loss_of.values(torch.cat(taken)).sum() / size])
        return priorities

    def _checked_sums(self) -> list[float]:
        sums = self._sums.tolist()
        if not all(map(math.isfinite, sums)):
            raise RunFailed(
                f"dqn diverged: the loss is NaN or infinite by update {self.updates:,}. "
                "Try a lower learning_rate, or smaller rewards (clip_rewards)"
            )
        return sums

    def _importance(self, arrivals: Array, steps: int) -> Array:
        if not self.priorities:
            return np.zeros(0, np.float32)
        plan = self._settings.prioritised
        correction = linear(plan.correction_start, plan.correction_end, plan.correction_steps, steps)
        return self.priorities.weights(arrivals, self._settings.batch_size, correction)

    def _calibrate(self) -> None:
        slots = np.arange(0, len(self.replica), math.ceil(len(self.replica) / _CALIBRATION_ROWS))
        for source in self.online.sources.values():
            source.calibrate(self.replica.frames, slots[:, None])
        self._move_target(0)

    def _move_target(self, share: float) -> None:
        torch._foreach_lerp_(self._target_weights, self._descent.weights, share)
        self.target.refresh()
        for frozen, live in zip(self.target.buffers(), self.online.buffers(), strict=True):
            frozen.copy_(live)

    def start_from(self, weights: Weights) -> None:
        for name in weights.keys() - self.online.tensors().keys():
            raise BadInput(f"start_from: that run's model has {name}, and this one has not. Is the loss another kind?")
        for network in self._networks:
            fill(network.tensors(), weights)
            network.refresh()

    def forget(self, subscription: int) -> None:
        self.replica.forget(subscription)

    def iterations(self, last: bool) -> Iterator[None]:
        return iter(())

    def horizon(self) -> None:
        return None

    def weights(self) -> Weights:
        self._checked_sums()  # The weights that act may trail those that have diverged.
        return to_numpy((self.target if self._settings.target_network.acts else self.online).tensors())

    def report(self) -> dict[str, float]:
        (loss, values), count = self._checked_sums(), self.updates - self._reported
        self._sums.zero_()
        self._reported = self.updates
        means = {"loss": loss / count, "q_mean": values / count} if count else {}
        return {**means, "replay_size": len(self.replica)}

    def _tensors(self) -> dict[str, Tensor]:
        groups = {
            "online": self.online.tensors(),
            "target": {name: part for name, part in self.target.tensors().items() if not name.startswith("inputs.")},
            "optimizer": self._descent.optimizer.tensors(),
        }
        return {f"{group}.{name}": tensor for group in groups for name, tensor in groups[group].items()}

    def state(self) -> State:
        values = {
            "updates": self.updates,
            "samples": self.samples,
            "untrained_rows": self.replica.added - self._untrained,
            "rng": self._rng.bit_generator.state,
        }
        return State(to_numpy(self._tensors()) | (self.priorities.state() if self.priorities else {}), values)

    def restore(self, state: State, recent: Iterable[Chunk]) -> None:
        fill(self._tensors(), state.arrays)
        self.target.inputs.load_state_dict(self.online.inputs.state_dict())
        for network in self._networks:
            network.refresh()
        for chunk in recent:
            self.replica.add(chunk)
        if self.priorities:
            self.priorities.restore(state.arrays)
        self.updates, self.samples = state.values["updates"], state.values["samples"]
        self._reported = self.updates
        self._untrained = self.replica.added - state.values["untrained_rows"]
        self._rng.bit_generator.state = state.values["rng"]
