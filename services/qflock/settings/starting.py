"""`start_from`: what a run takes over from the one whose weights it begins with."""

from collections.abc import Mapping
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.job import Job
from qflock.policy import Policy
from qflock.settings.changing import WORLD_KEYS
from qflock.settings.live import require_objects, storable
from qflock.settings.reading import merge
from qflock.settings.schema import FIELDS, Settings, validate
from qflock.store.directory import RunDirectory

# These decide what the weights mean, so they cannot change.
_MODEL = (
    *("frame_stack", "model", "head", "network", "network_kwargs", "hidden_sizes", "layer_norm"),
    *("dueling", "stream_size", "noisy"),
    *(key for key in FIELDS if key.startswith("features.")),
)


def source_of(settings: Settings) -> tuple[Job, Weights]:
    require_objects(settings, "start_from")
    source = settings.start_from
    if isinstance(source, Policy):
        return source.job, source.arrays
    if not isinstance(source, str):
        raise BadInput(f"start_from: expected a run directory or a policy (got {source!r})")
    try:
        return RunDirectory(source).policy()
    except BadInput as error:
        raise BadInput(f"start_from: {error}") from error


def completed(given: Mapping[str, Any], source: Settings) -> dict[str, Any]:
    """The settings, with the source's method and environment unless they name others."""
    taken = {"algo": source.algo}
    if given.get("algo", source.algo) == source.algo and source.preset:
        taken["preset"] = source.preset
    if given.get("env", source.env) == source.env and ("env" in given or given.get("data") is None):
        taken |= {key: source[key] for key in (*WORLD_KEYS, "atari.native")}
    return merge(taken, given)


def inherited(given: Mapping[str, Any], source: Settings) -> dict[str, Any]:
    """Defaults that outrank the method's own."""
    if (given["algo"] == "dqn") != (source.algo == "dqn"):
        raise BadInput(f"start_from: {given['algo']} cannot use the weights of {source.algo}")
    if given.get("preset") not in (None, source.preset):
        raise BadInput(f"preset: the run in start_from was not trained as {given['preset']}, so its model is another")
    keys = [*_MODEL, "gamma", "clip_rewards", "policy"]
    if given.get("loss", source.loss) == source.loss:
        keys += ["loss", "loss_kwargs"]
    return merge({key: source[key] for key in keys})


def check_model(settings: Settings, source: Settings) -> None:
    mine, theirs = validate(storable(settings)), validate(storable(source))
    for key in _MODEL:
        if mine[key] != theirs[key]:
            raise BadInput(f"{key}: the weights of start_from belong to {theirs[key]!r}, so it cannot be {mine[key]!r}")
