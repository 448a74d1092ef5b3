"""What a job is doing and what holds it back, from its learner or its run directory."""

import json
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from qflock.errors import RunFailed

if TYPE_CHECKING:
    from qflock.rpc.client import Peer
    from qflock.settings.schema import Settings

_FULL = 0.15  # A role that waits less than this share of its time has no time to spare.
_STALLED_SECONDS = 30


def outline(settings: "Settings") -> dict[str, Any]:
    """What the measured figures must be read against."""
    from qflock import methods
    from qflock.settings.live import PLACEHOLDER

    chunks = max(1, settings.window_steps // (settings.envs_per_actor * settings.chunk_length))
    return {
        "algo": settings.algo,
        "env": settings.env or "logged data" if isinstance(settings.env, str | None) else PLACEHOLDER,
        "goal_steps": settings.steps,
        "lock_step": not settings.actors,
        "logged": settings.data is not None,
        "most_busy_actors": chunks if methods.find(settings.algo).on_policy else None,
    }


def of_learner(learner: "Peer") -> dict[str, Any]:
    import grpc

    from qflock.v1 import learner_pb2, learner_pb2_grpc

    with learner.channel() as channel:
        try:
            reply = learner_pb2_grpc.LearnerServiceStub(channel).GetStatus(learner_pb2.GetStatusRequest(), 10)
        except grpc.RpcError as error:
            raise learner.refusal(error) or RunFailed(f"cannot reach {learner}: {error.details()}") from None
    return diagnosed({"status": "starting"} | json.loads(reply.status))


def of_directory(path: str | os.PathLike[str]) -> dict[str, Any]:
    from qflock.settings.live import restore
    from qflock.store import claiming
    from qflock.store.directory import RunDirectory

    stored = RunDirectory(path)
    stored.identity()
    status: dict[str, Any] = {"status": "running" if claiming.is_held(stored) else "killed"}
    if not stored.config_file.exists():
        return diagnosed(status)
    status |= outline(restore(stored.written_config(), {})) | {"steps": 0}
    for row in stored.metrics():
        status |= row
    if status["status"] == "running":  # Each chunk is written as it is consumed.
        with suppress(FileNotFoundError):
            written = max(path.stat().st_mtime for path in (stored.config_file, *stored.experience_folder.iterdir()))
            status["seconds_since_step"] = round(max(0, time.time() - written), 1)
    summary = stored.summary() or {}
    return diagnosed(status | {key: value for key, value in summary.items() if value is not None})


def diagnosed(status: dict[str, Any]) -> dict[str, Any]:
    return status | dict(zip(("bottleneck", "advice"), _bottleneck(status), strict=True))


def _bottleneck(status: Mapping[str, Any]) -> tuple[str | None, str]:
    """Whoever the others wait for. If all wait, the time is spent between them."""
    if status.get("waiting_for"):
        return "outage", f"the learner is waiting for {status['waiting_for']}"
    if status["status"] == "running" and status.get("actors") == 0:
        return "no actors", "no actor is at work: start one, or see their logs for what they are waiting for"
    if (quiet := status.get("seconds_since_step", 0)) > _STALLED_SECONDS:
        return "stalled", (
            f"no step has been consumed for {quiet:,.0f} s: the learner may be solving or scoring, "
            "the environment may be very slow or hang, or a role may be down"
        )
    if status.get("logged"):
        return "learner", "it learns from logged data, and has no actors"
    if "learner_waiting" not in status:
        return None, "no waiting has been measured"
    starved, idle, busy = status["learner_waiting"], status["actors_waiting"], status["busy_actors"]
    actors, cap = max(1, status["actors"]), status["most_busy_actors"]
    if status["lock_step"]:
        if starved > 0.5:
            return "actors", f"collecting takes {starved:.0%} of the time: --actors would spread it over more cores"
        return "learner", f"learning takes {1 - starved:.0%} of the time, so actors would gain little"
    if starved < _FULL:
        return "learner", (
            f"the learner is busy {1 - starved:.0%} of the time, and the actors wait {idle:.0%}: "
            f"{_count(math.ceil(busy * 1.2), 'actor')} would do. To go faster, give the learner faster hardware "
            "or less work a step (samples_per_step)"
        )
    waits = f"the learner waits {starved:.0%} of the time"
    if cap and actors >= cap and busy > 0.7 * cap:
        return "window", (
            f"{waits}, but {status['algo']} is on-policy, so its window keeps at most {_count(cap, 'actor')} at work: "
            "raise window_steps, at the price of staler weights"
        )
    if idle < 2 * _FULL:
        more = max(1, round(busy / max(1 - starved, 0.001) - actors))
        part = "the environment" if status["actors_stepping"] > (1 - idle) / 2 else "choosing actions"
        advice = f"{waits}: about {_count(more, 'more actor')} would fill it. Their time goes mostly to {part}"
        if cap and actors + more > cap:
            advice += f". Since {status['algo']} is on-policy, more than {cap} need a larger window_steps"
        return "actors", advice
    return "link", (
        f"{waits} and the actors {idle:.0%}, so the time goes to the network, the replay service or Redis: "
        "bring them closer, or keep more steps in flight (window_steps, chunk_length)"
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def describe(status: Mapping[str, Any]) -> str:
    lines = [f"{status['algo']} on {status['env']}: {status['status']}" if "algo" in status else status["status"]]
    for label, key, form in (
        ("Steps", "steps", "{steps:,} of {goal_steps:,}"),
        ("Speed", "recent_steps_per_second", "{recent_steps_per_second:,.1f} steps/s"),
        ("Actors", "actors", "{actors}"),
        ("Return", "episode_return", "{episode_return:.4g} in training"),
        ("Score", "eval_return", "{eval_return:.4g}"),
        ("Lost steps", "lost_steps", "{lost_steps:,}"),
        ("Error", "error", "{error}"),
        ("Bottleneck", "advice", "{advice}"),
    ):
        if key in status and (status[key] or key != "lost_steps"):
            lines.append(f"{label:<11} {form.format_map(status)}")
    return "\n".join(lines)
