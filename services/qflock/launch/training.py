"""`train` and `resume`: from a request to a running learner."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeAlias

from gymnasium.envs.registration import EnvSpec
from prometheus_client import CollectorRegistry

from qflock import methods
from qflock.display import showing
from qflock.envs.describing import describe, matching_spec
from qflock.envs.making import find_spec
from qflock.errors import BadInput
from qflock.interrupts import Interrupts
from qflock.job import Job
from qflock.launch.placement import Placement
from qflock.learner.judge import Judge, Snapshot
from qflock.learner.learner import Learner
from qflock.learner.meter import Meter
from qflock.learner.progress import Progress
from qflock.results import Run
from qflock.settings import defaults
from qflock.settings.changing import RESUME_KEYS, refuse_changes
from qflock.settings.live import is_saved_policy, plainest, restore
from qflock.settings.reading import from_target, merge
from qflock.settings.schema import validate
from qflock.store import recorder, segments
from qflock.store.checkpoint import Checkpoint, Ledger
from qflock.store.directory import RunDirectory
from qflock.store.given import KEYS, loaded
from qflock.telemetry import exported

Callback: TypeAlias = Callable[[Progress], object]
logger = logging.getLogger(__name__)


def train(
    target: Any = None,
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a policy.

    Args:
        target: A Gymnasium id, `module:Id`, a YAML file of settings, or a maker of environments.
        out: The run directory, which must be new or empty. By default, a new one under runs/.
        callback: Called with a `Progress` for each row of metrics.
        quiet: Show no progress.
        settings: As in docs/settings.md. A group is a dict, as in `replay={"capacity": 50_000}`.
    """
    started = time.monotonic()
    written = {} if target is None else plainest(from_target(target))
    beside = Path(target).parent if isinstance(target, str | Path) else Path()  # A stored config may have copies.
    given = loaded(merge(written, plainest(settings)), beside)
    if given.get("preset") != written.get("preset") and written.keys() >= {"preset", "optimizer", "hidden_sizes"}:
        raise BadInput(f"preset: {target} sets every value itself, so a preset would change nothing")
    asked = validate(given)
    methods.find(asked.algo)
    if out is not None:
        recorder.refuse_if_used(RunDirectory(out).path)
    spec = find_spec(asked)
    job = defaults.resolve(given, describe(spec, asked))

    def create(stack: ExitStack) -> RunDirectory:
        directory = RunDirectory(recorder.new_folder(job) if out is None else out)
        stack.enter_context(recorder.locked(directory))
        stack.enter_context(recorder.initialised(directory, job))
        return directory

    return _run(spec, job, create, None, callback, quiet, started)


def resume(
    directory: str | os.PathLike[str],
    /,
    *,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Carry a run on from its last checkpoint. `steps`, if given, is the new total."""
    started = time.monotonic()
    stored = RunDirectory(directory)
    _, task = stored.identity()
    with recorder.locked(stored):
        config = stored.config()
        if swapped := [key for key in KEYS if key in settings and is_saved_policy(config[key])]:
            raise BadInput(f"{swapped[0]}: this run keeps its own copy of the one that it began with")
        checkpoint, status = stored.latest_checkpoint(), (stored.summary() or {}).get("status")
        ledger, further_asked = checkpoint.ledger, bool({"steps", "episodes", "until_return"} & set(settings))
        reached = ledger.winner_steps is not None
        job = Job(restore(config, _continuation(config, reached and further_asked, settings)), task)
        refuse_changes(checkpoint.settings, job.settings, RESUME_KEYS)
        defaults.check(job)
        total, done = job.settings.steps, ledger.steps
        if total < done and "steps" in settings:
            raise BadInput(f"steps: it is the new total, and the run already has {done:,} (got {total:,})")
        if further_asked and not ledger.has_spent(job.settings):
            ledger.winner_steps = None
        if status in ("finished", "reached") and (ledger.has_spent(job.settings) or ledger.winner_steps is not None):
            logger.warning("%s is complete, so nothing was done. Give a larger total of steps to go on.", stored.path)
            return Run(stored.path, job)
        return _run(matching_spec(job), job, lambda _: stored, checkpoint, callback, quiet, started)


def _continuation(config: Mapping[str, Any], past_target: bool, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, and those that follow from them."""
    implied: dict[str, Any] = {"until_return": None} if past_target else {}
    if {"actors", "envs_per_actor", "chunk_length"} & set(given):
        implied["window_steps"] = defaults.usual_window(restore(config, given))
    return merge(implied, given)


def _place(spec: EnvSpec, job: Job) -> Placement:
    if job.settings.actors:
        from qflock.launch.distributed import Distributed

        return Distributed(spec, job)
    from qflock.launch.lockstep import LockStep

    return LockStep(spec, job)


def _run(
    spec: EnvSpec,
    job: Job,
    open_directory: Callable[[ExitStack], RunDirectory],
    start: Checkpoint | None,
    callback: Callback | None,
    quiet: bool,
    started: float,
) -> Run:
    if callback is not None and not callable(callback):
        raise BadInput(f"callback: expected one function (got {callback!r})")
    settings, interrupts, registry = job.settings, Interrupts(), CollectorRegistry()
    ledger = start.ledger if start else Ledger()
    with interrupts.caught(), ExitStack() as stack:
        stack.enter_context(exported(registry, settings.metrics_port))
        placement = stack.enter_context(closing(_place(spec, job)))
        method = stack.enter_context(methods.find(settings.algo).method(job))
        placement.ready()

        directory = open_directory(stack)
        if start:
            method.restore(start.method, directory.chunks(segments.newest(start.segments, 0, method.memory_rows)))
        winner = None if ledger.winner_steps is None else Snapshot(ledger.winner_steps, directory.policy()[1])
        feed = placement.connect(directory.identity()[0], ledger)
        ledger.epoch = feed.epoch
        meter = Meter(job, ledger, method, feed, started)
        registry.register(meter)
        title = "Training {} on {device} ({precision}) in {}".format(settings.algo, directory.path, **method.hardware)
        Learner(
            job,
            method,
            ledger,
            feed,
            recorder.Recorder(directory, job, start),
            Judge(settings, ledger, placement.play, winner),
            meter,
            interrupts,
            callback,
            stack.enter_context(showing(title, settings.steps, ledger.steps, quiet)),
        ).run()
        placement.finish()
        return Run(directory.path, job)
