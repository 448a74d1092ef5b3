"""The one training loop, for every method and every placement."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from qflock.errors import EnvironmentFailed, Fenced, RunFailed, explain
from qflock.interrupts import Interrupts
from qflock.job import Job
from qflock.learner.allowance import Allowance
from qflock.learner.feed import Delivery, Feed
from qflock.learner.judge import Judge, Snapshot
from qflock.learner.meter import Meter
from qflock.learner.progress import Progress
from qflock.methods import Method
from qflock.policy import Policy
from qflock.store.checkpoint import Ledger
from qflock.store.recorder import Recorder

_CHECKPOINT_BYTES = 64 << 20  # of new experience. With the steps and seconds, this bounds the replay log.
_SHOW_SECONDS = 0.2
logger = logging.getLogger(__name__)


@dataclass
class Learner:
    job: Job
    method: Method
    ledger: Ledger
    feed: Feed
    recorder: Recorder
    judge: Judge
    meter: Meter
    allowance: Allowance
    interrupts: Interrupts
    callback: Callable[[Progress], object] | None
    show: Callable[[dict[str, Any]], None]

    def __post_init__(self) -> None:
        self._settings = self.job.settings
        self._whole = True  # False while the method is in mid-change, when nothing may be saved.
        self._stopping = False
        self._policy_steps: int | None = None
        self._published_at = self.method.updates
        self._saved_epoch = 0
        self._saved_at = self._shown_at = time.monotonic()

    def run(self) -> None:
        """Train to the end. However that comes, save what can be saved and write the summary."""
        try:
            self._checkpoint()
            self._train()
            self._finish()
        except Fenced:
            raise
        except BaseException as error:
            with suppress(Exception):  # The first error is the one to report.
                if self._whole:
                    self._checkpoint()
            with suppress(OSError, RunFailed):
                if isinstance(error, KeyboardInterrupt):
                    self._summarise("interrupted")
                else:
                    self._summarise("failed", error=explain(error))
            raise

    def _train(self) -> None:
        self._publish()
        total = self._settings.steps
        self._iterate()  # A resumed run may owe some.
        while not (self.ledger.has_spent(self._settings) or self.judge.winner or self._stopping):
            if self.ledger.furthest_steps and self.feed.has_caught_up():
                self._count_losses()
            if delivery := self._take(min(total, self.method.horizon() or total)):
                self._consume(delivery)
                self._iterate()
            if self.meter.row_due():
                self._log()
            self._evaluate()
            if self._checkpoint_due():
                self._checkpoint()
            if time.monotonic() > self._shown_at + _SHOW_SECONDS:
                self._show()

    def _count_losses(self) -> None:
        """The log has given back all that it can of what was consumed after the checkpoint."""
        ledger = self.ledger
        if (lost := ledger.furthest_steps - ledger.steps) > 0:
            logger.warning("%s steps past the last checkpoint are lost, and are collected again.", f"{lost:,}")
            ledger.lost_steps += lost
        ledger.furthest_steps = 0

    def _take(self, limit: int) -> Delivery | None:
        try:
            with self.meter.waits.timing("waiting"):
                return self.feed.take(limit)
        except EnvironmentFailed as error:
            self.allowance.spend(error)
            return None

    def _consume(self, delivery: Delivery) -> None:
        with self._changing():
            self.meter.count(delivery.chunk)
            self._move_cursor(delivery)
            with self.meter.waits.timing("storing"):
                self.recorder.experience.append(delivery.data, delivery.chunk)
            with self.meter.waits.timing("training"):
                self.method.learn(delivery.chunk, self.ledger.steps)

    def _move_cursor(self, delivery: Delivery) -> None:
        ledger, departed = self.ledger, delivery.departed
        if delivery.position.epoch > ledger.cursor.epoch:
            departed = list(ledger.sequences)
        for subscription in departed:
            ledger.sequences.pop(subscription, None)
            self.method.forget(subscription)
        ledger.cursor = delivery.position
        ledger.sequences[delivery.chunk.subscription] = delivery.chunk.sequence + 1

    def _iterate(self) -> None:
        """Let the method do its batch work, with a row of metrics for each iteration. Then publish."""
        iterations = self.method.iterations(self.ledger.has_spent(self._settings))
        while not self._stopping:
            with self._changing(), self.meter.waits.timing("training"):
                if next(iterations, "over") == "over":
                    break
            self._log()
            self._show()
        period = self._settings.broadcast_period_updates
        if period and self.method.updates >= self._published_at + period:
            self._publish()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self.interrupts.held():
            self._whole = False
            yield
            self._whole = True

    def _snapshot(self) -> Snapshot:
        """The only way out for weights, so those that are not finite are never sent or saved."""
        weights = self.method.weights()
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise RunFailed(
                f"{self._settings.algo} diverged: its weights are NaN or infinite by step "
                f"{self.ledger.steps:,}. Try a lower learning_rate"
            )
        return Snapshot(self.ledger.steps, weights)

    def _publish(self) -> None:
        self.ledger.weights_version += 1
        self.feed.publish(self.ledger.weights_version, self._snapshot().weights)
        self._published_at = self.method.updates

    def _evaluate(self, wait: bool = False) -> None:
        if self.judge.wants_snapshot():
            self.judge.submit(self._snapshot())
        if verdict := self.judge.verdict(wait):
            self._log(eval_return=verdict.mean_return, eval_steps=verdict.snapshot.steps)

    def _log(self, **extra: Any) -> None:
        row = self.meter.row(**extra)
        self.recorder.add_metrics(row)
        if self.callback:
            progress = Progress(row, lambda: Policy(self.job, self._snapshot().weights))
            self.callback(progress)
            self._stopping |= progress.stopping

    def _show(self) -> None:
        self.show(self.meter.status())
        self._shown_at = time.monotonic()

    def _checkpoint_due(self) -> bool:
        unsaved, plan = self.recorder.experience.open, self._settings.checkpoint
        late = unsaved.steps > 0 and time.monotonic() > self._saved_at + plan.every_seconds
        if self.ledger.epoch > self._saved_epoch:  # No actor joins an epoch that a restart would not know as its own.
            return True
        return late or unsaved.steps >= plan.every_steps or unsaved.size >= _CHECKPOINT_BYTES

    def _checkpoint(self) -> None:
        with self.interrupts.held(), self.meter.waits.timing("storing"):
            last = self._snapshot()
            self.ledger.wall_seconds = self.meter.wall_seconds()
            self.recorder.save_policy(*(saved := self.judge.winner or last))
            self._policy_steps = saved.steps
            self.feed.trim(self.recorder.save_checkpoint(self.ledger, self.method))
            self._saved_at, self._saved_epoch = time.monotonic(), self.ledger.epoch

    def _finish(self) -> None:
        self._checkpoint()  # Evaluation may take long, and the training must not depend on it.
        self.show(self.meter.status() | {"scoring": bool(self._settings.eval.episodes)})
        if not self.method.updates:
            logger.warning(
                "%s made no update: the run ended before its warm-up, or any episode, did.", self._settings.algo
            )
        if self.ledger.episodes and (unseen := {*self._settings.info_keys} - self.ledger.recent_infos.keys()):
            logger.warning("info_keys: no episode's last info had %s.", ", ".join(map(repr, sorted(unseen))))
        self._evaluate(wait=True)  # The snapshot that is under way,
        if not self._stopping:
            self._evaluate(wait=True)  # and the last one, if there is a target still to meet.
        saved = self.judge.winner or self._snapshot()
        score = self.judge.final_score(saved)
        self._checkpoint()
        status = "reached" if self.judge.winner else "stopped" if self._stopping else "finished"
        self._summarise(status, eval_return=score)

    def _summarise(self, status: str, **outcome: Any) -> None:
        head = {
            "status": status,
            "until_return": self._settings.until_return,
            "eval_return": None,
            "policy_steps": self._policy_steps,
        }
        self.recorder.save_summary(head | outcome | self.meter.summary())
