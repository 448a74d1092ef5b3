"""`train` and `resume`: from a request to a job and its directory."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from qflock import methods
from qflock.errors import BadInput
from qflock.job import Job
from qflock.launch.planning import plan, stored_spec
from qflock.launch.running import Callback, Launch
from qflock.results import Run
from qflock.settings import defaults
from qflock.settings.changing import RESUME_KEYS, refuse_changes
from qflock.settings.live import copied, plainest, restore
from qflock.settings.reading import from_target, merge
from qflock.settings.schema import validate
from qflock.store import claiming
from qflock.store.checkpoint import Checkpoint, Ledger
from qflock.store.directory import RunDirectory
from qflock.store.given import loaded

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
            With `data` or `start_from` it may be left out.
        out: The run directory, which must be new or empty. By default, a new one under runs/.
        callback: Called with a `Progress` for each row of metrics.
        quiet: Show no progress.
        settings: As in docs/settings.md. A group is a dict, as in `replay={"capacity": 50_000}`.
    """
    launch = Launch(callback, quiet)
    return begin(gather(target, settings), out, launch)


def resume(
    directory: str | os.PathLike[str],
    /,
    *,
    callback: Callback | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Carry a run on from its last checkpoint. `steps`, if given, is the new total."""
    launch, stored = Launch(callback, quiet), RunDirectory(directory)
    stored.identity()
    with claiming.locked(stored):
        return carry_on(stored, settings, launch)


def gather(target: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """All that the user has said, in a file or beside it."""
    written = {} if target is None else plainest(from_target(target))
    beside = Path(target).parent if isinstance(target, str | Path) else Path()  # A stored config may have copies.
    given = loaded(merge(written, plainest(settings)), beside)
    if given.get("preset") != written.get("preset") and defaults.is_stored_config(written):
        raise BadInput(f"preset: {target} sets every value itself, so a preset would change nothing")
    methods.find(validate(given).algo)
    return given


def begin(given: Mapping[str, Any], out: str | os.PathLike[str] | None, launch: Launch) -> Run:
    if out is not None:
        claiming.refuse_if_used(RunDirectory(out))
    spec, job = plan(given)

    def create(stack: ExitStack) -> RunDirectory:
        directory = RunDirectory(claiming.new_folder(job) if out is None else out)
        stack.enter_context(claiming.locked(directory))
        stack.enter_context(claiming.initialised(directory, job))
        return directory

    return launch.run(spec, job, create, None)


def carry_on(stored: RunDirectory, settings: Mapping[str, Any], launch: Launch) -> Run:
    """The caller holds the directory's lock."""
    job, checkpoint = plan_resume(stored, settings)
    ledger, status = checkpoint.ledger if checkpoint else Ledger(), (stored.summary() or {}).get("status")
    if status == "reached" and ledger.winner_steps is not None:
        logger.warning("%s is complete, so nothing was done. Give a higher until_return to go on.", stored.path)
    elif status in ("finished", "reached") and ledger.has_spent(job.settings):
        logger.warning("%s is complete, so nothing was done. Give a larger total of steps to go on.", stored.path)
    else:
        return launch.run(stored_spec(job), job, lambda _: stored, checkpoint)
    return Run(stored.path, job)


def plan_resume(stored: RunDirectory, settings: Mapping[str, Any]) -> tuple[Job, Checkpoint | None]:
    """The job as it is to go on, and where from. It writes nothing."""
    config, (_, task) = stored.config(), stored.identity()
    if swapped := [key for key in copied(restore(config, {})) if key in settings]:
        raise BadInput(f"{swapped[0]}: this run keeps its own copy of the one that it began with")
    checkpoint = None if stored.is_unborn() else stored.latest_checkpoint()
    ledger = checkpoint.ledger if checkpoint else Ledger()
    reached, further_asked = ledger.winner_steps is not None, bool({"steps", "episodes", "until_return"} & {*settings})
    job = Job(restore(config, _continuation(config, reached and further_asked, settings)), task)
    if checkpoint:
        refuse_changes(checkpoint.settings, job.settings, RESUME_KEYS)
    defaults.check(job)
    total, done = job.settings.steps, ledger.steps
    if total < done and "steps" in settings:
        raise BadInput(f"steps: it is the new total, and the run already has {done:,} (got {total:,})")
    if further_asked and not ledger.has_spent(job.settings):
        ledger.winner_steps = None
    return job, checkpoint


def _continuation(config: Mapping[str, Any], past_target: bool, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, and those that follow from them."""
    implied: dict[str, Any] = {"until_return": None} if past_target else {}
    if {"actors", "envs_per_actor", "chunk_length"} & set(given):
        implied["window_steps"] = defaults.usual_window(restore(config, given))
    return merge(implied, given)
