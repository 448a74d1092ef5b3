"""Measures a run, for metrics.jsonl, the progress display and Prometheus."""

import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from platform import python_version
from statistics import fmean
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qflock import __version__
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.learner.feed import Feed
from qflock.learner.waits import Waits
from qflock.methods import Method
from qflock.methods.exploration import epsilons
from qflock.problems.truth import find_truth
from qflock.status import outline
from qflock.store.checkpoint import Ledger

RECENT_EPISODES = 20
_LIBRARIES = ("ale-py", "grpcio", "gymnasium", "numba", "numpy", "ray", "torch")
_COUNTERS = {
    "steps": "Steps consumed.",
    "updates": "Updates made.",
    "samples": "Samples trained on.",
    "episodes": "Training episodes finished.",
    "lost_steps": "Steps that had to be collected again, since the replay log did not have them.",
}
_GAUGES = {
    "episode_return": f"Mean raw return of the last {RECENT_EPISODES} training episodes.",
    "eval_return": "Mean raw return of the last evaluated snapshot.",
    "epsilon": "Mean exploration rate.",
    "loss": "Mean loss over the last logging period.",
    "q_mean": "Mean value of the sampled actions over the last logging period.",
    "value_error": "RMS distance from the true values, on a problem that knows them.",
    "replay_size": "Observations in the replica.",
    "policy_lag": "Weight broadcasts since those that chose the last chunk's actions.",
    "actors": "Live actors.",
    "replay_capacity": "The most that the replica holds.",
    "goal_steps": "The steps at which the run ends.",
    "epoch": "Rises with each start of the learner, and each break in the replay log.",
}


class Meter(Collector):
    def __init__(self, job: Job, ledger: Ledger, method: Method, feed: Feed, started: float) -> None:
        self._settings, self._ledger, self._method, self._feed = job.settings, ledger, method, feed
        self._explores = not job.predicts and job.settings.behaviour is None and not job.task.log
        self._row_episodes = ledger.episodes
        self._truth = find_truth(job)
        self._origin = started - ledger.wall_seconds
        self._last_row = (ledger.steps, time.monotonic())
        self._progress_at = time.time()
        self._lag = 0
        self._latest: dict[str, Any] = {}
        self.waits = Waits()

    def count(self, chunk: Chunk) -> None:
        ledger, returns = self._ledger, chunk.counters.episode_returns
        ledger.steps += chunk.steps
        ledger.episodes += len(returns)
        if self._settings.data is None:  # A log's returns say nothing of this run.
            ledger.recent_returns = (ledger.recent_returns + returns)[-RECENT_EPISODES:]
        for key, value in zip(chunk.counters.info_keys, chunk.counters.info_values, strict=True):
            if key in self._settings.info_keys:
                ledger.recent_infos[key] = [*ledger.recent_infos.get(key, ()), value][-RECENT_EPISODES:]
        self.waits.count(chunk.steps, chunk.counters)
        self._lag = max(0, ledger.weights_version - chunk.weights_version)
        self._progress_at = time.time()

    def wall_seconds(self) -> float:
        return round(time.monotonic() - self._origin, 3)

    def totals(self) -> dict[str, Any]:
        return {
            "steps": self._ledger.steps,
            "updates": self._method.updates,
            "samples": self._method.samples,
            "episodes": self._ledger.episodes,
            "lost_steps": self._ledger.lost_steps,
            "wall_seconds": self.wall_seconds(),
        }

    def _current(self) -> dict[str, Any]:
        returns = self._ledger.recent_returns
        return {
            **self.totals(),
            **({"episode_return": fmean(returns)} if returns else {}),
            **{f"info.{key}": mean for key, mean in self._infos().items()},
            **(
                {"epsilon": float(epsilons(self._settings, self._ledger.steps, self._ledger.episodes).mean())}
                if self._explores
                else {}
            ),
            "policy_lag": self._lag,
            "actors": self._feed.actor_count(),
            **self.waits.recent(),
        }

    def _infos(self) -> dict[str, float]:
        recent = self._ledger.recent_infos
        return {key: fmean(recent[key]) for key in self._settings.info_keys if key in recent}

    def row_due(self) -> bool:
        steps, before, period = self._ledger.steps, self._last_row[0], self._settings.log_every_steps
        if (
            every := self._settings.log_every_episodes
        ) and self._ledger.episodes // every > self._row_episodes // every:
            return True
        return steps // period > before // period or (steps > before and self._ledger.has_spent(self._settings))

    def row(self, **extra: Any) -> dict[str, Any]:
        """The next row of metrics.jsonl."""
        errors = self._truth.errors(self._method.weights()) if self._truth else {}
        row = {**self._current(), **self._method.report(), **errors, **extra}
        (steps, then), now = self._last_row, time.monotonic()
        if row["steps"] > steps:
            row["steps_per_second"] = round((row["steps"] - steps) / (now - then), 1)
            self._last_row = (row["steps"], now)
        self._latest, self._row_episodes = self._latest | row, row["episodes"]
        return row

    def status(self) -> dict[str, Any]:
        """The newest value of every figure."""
        return self._latest | self._current()

    def live_status(self) -> dict[str, Any]:
        """With what the figures must be read against."""
        settings = self._settings
        capacity = {"replay_capacity": settings.replay.capacity} if self._method.memory_rows else {}
        now = {"seconds_since_step": round(time.time() - self._progress_at, 1), "waiting_for": self._feed.waiting_for()}
        return {"status": "running", "epoch": self._ledger.epoch} | outline(settings) | capacity | now | self.status()

    def summary(self) -> dict[str, Any]:
        versions = {"qflock": __version__, "python": python_version()}
        for name in _LIBRARIES:
            with suppress(PackageNotFoundError):  # A served learner needs no Ray.
                versions[name] = version(name)
        seconds = {role: {key: round(s, 3) for key, s in stages.items()} for role, stages in self.waits.seconds.items()}
        return {**self.totals(), "seconds": seconds, "hardware": self._method.hardware, "versions": versions}

    def collect(self) -> Iterator[Metric]:
        status = self.live_status()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"qflock_{name}", meaning, status[name])
        for name, meaning in _GAUGES.items():
            if name in status:
                yield GaugeMetricFamily(f"qflock_{name}", meaning, status[name])
        yield GaugeMetricFamily(
            "qflock_last_progress_timestamp_seconds", "When a chunk was last consumed.", self._progress_at
        )
        infos = GaugeMetricFamily("qflock_episode_info", "Recent mean of a key in info_keys.", labels=["key"])
        for key, mean in self._infos().items():
            infos.add_metric([key], mean)
        yield infos
        spent = CounterMetricFamily("qflock_stage_seconds", "Time spent.", labels=["role", "stage"])
        for role, stages in self.waits.seconds.items():
            for stage, seconds in stages.items():
                spent.add_metric([role, stage], seconds)
        yield spent
