"""From what the user has said to a job: it looks at the environment, the logged data and the run to start from."""

import logging
from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from qflock.envs.describing import describe, matching_spec
from qflock.envs.making import find_spec
from qflock.errors import BadInput
from qflock.job import Job
from qflock.offline.reading import read_log
from qflock.settings import defaults, starting
from qflock.settings.schema import validate

_NO_ENVIRONMENT = EnvSpec("None")  # It is never made: such a run has no actors and no evaluations.
logger = logging.getLogger(__name__)


def plan(given: Mapping[str, Any]) -> tuple[EnvSpec, Job]:
    asked, inherited = validate(given), {}
    source = None if asked.start_from is None else starting.source_of(asked)[0]
    if source:
        asked = validate(given := starting.completed(given, source.settings))
        inherited = starting.inherited(given, source.settings)

    spec, task = _NO_ENVIRONMENT, None
    if asked.env is not None or asked.data is None:
        task = describe(spec := find_spec(asked), asked)
    if source:
        if task and not source.task.admits(task):
            raise BadInput("start_from: that run has another observation or action space than this one")
        task = source.task.model_copy(update={"log": None, "solvable": bool(task and task.solvable)})
    if asked.data is not None:
        log, task = read_log(asked, task)
        given = {**given, "data": log}
    assert task
    if source:  # Features are laid out over the bounds, so those stay as they were.
        task = task.model_copy(update={"bounds": source.task.bounds})
    job = defaults.resolve(given, task, inherited)
    if source:
        starting.check_model(job.settings, source.settings)
    if task.log and job.settings.steps < task.log.steps:
        logger.warning("steps: only the first %s of the log's %s are used.", job.settings.steps, task.log.steps)
    return spec, job


def stored_spec(job: Job) -> EnvSpec:
    return _NO_ENVIRONMENT if job.settings.env is None else matching_spec(job)
