"""What every classical method does alike: frame chunks, count, report and checkpoint."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.methods import State
from qflock.methods.classic.memory import Memory
from qflock.methods.classic.steps import Aim, Batch, Framer
from qflock.methods.classic.stitching import Wait
from qflock.methods.classic.sweep import Traces, new_traces
from qflock.problems.truth import find_truth
from qflock.seeds import Use, stream

logger = logging.getLogger(__name__)


class Classic:
    """A subclass gives `absorb` and `weights`, and puts whatever must be saved in `arrays` and `values`."""

    def __init__(self, job: Job, aim: Aim, wait: Wait, remembers: bool = False) -> None:
        self.job, self.settings = job, job.settings
        self.hardware = {"device": "cpu", "precision": "float64", "threads": job.settings.learner_threads or 1}
        self._framer = Framer(job, aim, wait, find_truth(job) if job.settings.targets == "oracle" else None)
        self.rng = stream(job.settings.seed, Use.LEARNER)
        self.memory = Memory(job.settings.replay.capacity)
        self.memory_rows = 2 * job.settings.replay.capacity * remembers  # A step can take two rows.
        self._traces: dict[int, Traces] = {}
        self._most_lanes = job.settings.envs_per_actor  # A resumed log may hold chunks with more.
        self.updates = self.samples = self.steps = self.episodes = 0
        self._held = 0  # steps that wait for their episode's end
        self.arrays: Weights = {}  # restored in place
        self.values: dict[str, Any] = {}
        self.figures: dict[str, float] = {}  # for the next row of metrics

    def learn(self, chunk: Chunk, steps: int) -> None:
        self.steps, self._most_lanes = steps, max(self._most_lanes, len(chunk.lane_rows))
        batch = self.frame(chunk)
        if len(batch.steps.now):
            self.absorb(batch, chunk.subscription)
        self.episodes += chunk.episodes
        self._held += chunk.steps - len(batch.steps.now)
        if steps >= self.settings.steps and self._held > max(steps / 2, self._most_lanes):
            logger.warning(
                "%s could not use %d of the %d steps, since their episodes never ended. Set max_episode_steps.",
                self.settings.algo,
                self._held,
                steps,
            )

    def start_from(self, weights: Weights) -> None:
        if (stored := weights["w"].size if "w" in weights else 0) != self.arrays["w"].size:
            raise BadInput(f"start_from: that run has {stored:,} weights, and this model {self.arrays['w'].size:,}")
        for name in self.arrays.keys() & {"w", "average"}:
            self.arrays[name][:] = weights["w"].ravel()

    def frame(self, chunk: Chunk) -> Batch:
        """The steps that the chunk makes ready. They go into the memory, if there is one."""
        batch = self._framer(chunk, self.steps, self.episodes)
        if self.memory_rows and len(batch.steps.now):
            self.memory.add(self.memorable(batch))
        return batch

    def memorable(self, batch: Batch) -> Batch:
        return batch

    def absorb(self, batch: Batch, subscription: int) -> None:
        """Learn from new steps, which the memory already holds if there is one."""

    def traces_for(self, subscription: int, length: int) -> Traces:
        if subscription not in self._traces:
            self._traces[subscription] = new_traces(self._most_lanes, length)
        return self._traces[subscription]

    def forget(self, subscription: int) -> None:
        self._traces.pop(subscription, None)
        self._framer.stitcher.forget(subscription)

    def minibatches(self, last: bool) -> Iterator[Batch]:
        """Draws the minibatches that are owed, many at a time, and counts them."""
        settings, size = self.settings, self.settings.batch_size
        if not len(self.memory) or (settings.offline and not last):
            return
        due = math.floor(settings.samples_per_step * (self.steps - settings.warmup_steps) / size)
        while (count := min(due - self.updates, math.ceil(8192 / size))) > 0:
            observations, steps = self.memory.take(self.rng.integers(len(self.memory), size=count * size))
            self.updates, self.samples = self.updates + count, self.samples + count * size
            yield Batch(observations, steps._replace(last=np.arange(count * size) % size == size - 1))

    def iterations(self, last: bool) -> Iterator[None]:
        return iter(())

    def horizon(self) -> int | None:
        return None

    def weights(self) -> Weights:
        raise NotImplementedError

    def report(self) -> dict[str, float]:
        figures, self.figures = self.figures, {}
        return figures | ({"replay_size": len(self.memory)} if self.memory_rows else {})

    def state(self) -> State:
        counts = {"updates": self.updates, "samples": self.samples, "steps": self.steps, "episodes": self.episodes}
        arrays = {name: np.array(array) for name, array in self.arrays.items()}
        return State(arrays, {**self.values, **counts, "rng": self.rng.bit_generator.state})

    def restore(self, state: State, recent: Iterable[Chunk]) -> None:
        for name, array in self.arrays.items():
            array[...] = state.arrays[name]
        self.values = {name: state.values[name] for name in self.values}
        self.updates, self.samples, self.steps = (state.values[key] for key in ("updates", "samples", "steps"))
        self.episodes = state.values["episodes"]
        self.rng.bit_generator.state = state.values["rng"]
        for chunk in recent:
            self.frame(chunk)
