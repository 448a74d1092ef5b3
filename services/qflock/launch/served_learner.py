"""`serve learner`: the same command starts a job, resumes it, or finds it done."""

import math
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from qflock import methods
from qflock.envs.describing import matching_spec
from qflock.errors import BadInput, RunFailed
from qflock.launch.distributed import Served
from qflock.launch.running import Launch
from qflock.launch.training import begin, carry_on, gather, plan_resume
from qflock.learner.follower import Follower
from qflock.results import Run
from qflock.rpc.address import Address
from qflock.rpc.client import Peer
from qflock.rpc.server import check_exposure
from qflock.settings.changing import IDENTITY_KEYS, RESUME_KEYS
from qflock.settings.live import restore, storable
from qflock.settings.reading import flattened
from qflock.settings.schema import FIELDS, validate
from qflock.settings.starting import completed
from qflock.store import claiming
from qflock.store.directory import RunDirectory

_TAKEOVER_SECONDS = 60


def serve_learner(target: str, settings: Mapping[str, Any], out: Path, listen: Address, replay: Peer) -> Run:
    launch = Launch(None, False, partial(Served, listen, replay))
    check_exposure(listen, replay.access)
    given, stored = gather(target, settings), RunDirectory(out)
    for key in {"redis", "ray_address"} & set(given):
        raise BadInput(f"{key}: a served learner uses neither Redis nor Ray itself; the other roles do")
    if given.get("data") is not None:
        raise BadInput("data: a run on logged data has no actors to serve; use `qflock train`")
    if given.get("actors") == 0:  # A stored config may say so.
        del given["actors"]
    if not stored.identity_file.exists() or stored.is_unborn():
        try:
            return begin({"actors": 1, **given}, out, launch)
        except claiming.Held as error:  # The same command may work in a moment, so it is not bad input.
            raise RunFailed(str(error)) from None

    def fence() -> None:
        """The learner that holds the directory finds its epoch over, and lets go. First, can this one start?"""
        job, _ = plan_resume(stored, changes)
        matching_spec(job)
        with methods.find(job.settings.algo).method(job):
            pass
        with closing(Follower(replay, stored.identity()[0], math.inf)) as follower:
            follower.open(stored.latest_checkpoint().ledger.epoch)

    changes = _changes(stored, given)
    with claiming.locked(stored, fence, _TAKEOVER_SECONDS):
        return carry_on(stored, changes, launch)


def _changes(stored: RunDirectory, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the command asks that the stored run does not have already. It must be the same job."""
    if given.get("start_from") is not None:  # What it took over from that run stands, even if that run has gone.
        given = completed(given, restore(stored.config(), {}))
    asked, named = validate(given), flattened(given)
    old, new = (validate(storable(settings)) for settings in (restore(stored.config(), {}), asked))
    keys = [key for key in FIELDS if key in named or key in IDENTITY_KEYS or key == "until_return"]
    changes = {key: asked[key] for key in keys if old[key] != new[key] or FIELDS[key].exclude}
    for key in changes:
        if not FIELDS[key].exclude and (key in IDENTITY_KEYS or not {key, key.partition(".")[0]} & set(RESUME_KEYS)):
            raise BadInput(
                f"out: {stored.path} holds another job, whose {key} is {old[key]!r}, not {new[key]!r}. "
                "Choose another directory"
            )
    if (stored.summary() or {}).get("status") == "reached" and "until_return" not in changes:
        return {}
    if "window_steps" in named:  # Otherwise it would follow from other changes.
        changes["window_steps"] = asked.window_steps
    return changes if old.actors else {"actors": 1} | changes
