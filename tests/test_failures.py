"""A run that cannot go on says why, with the right exit status, and leaves nothing running."""

import json
import os
import signal

import numpy as np
import pytest
import redis

import qflock
from qflock import machine
from qflock.experience import codec
from qflock.store.directory import RunDirectory
from redis_server import free_port, running_redis
from support import command, eventually, finish, start, survivors

FAULTY = ["probes:Faulty-v0", "--set", "eval.episodes=0", "--set"]


@pytest.mark.parametrize(
    ("arguments", "status", "causes"),
    [
        (["CartPole-v1", "--set", "gama=0.9"], 2, ["gama", "did you mean gamma"]),
        (["CartPole-v1", "--set", "out=here"], 2, ["out: there is no such setting"]),
        (["CartPole-v1", "--actors", "1.5"], 2, ["actors", "integer"]),
        (["CartPol-v1"], 2, ["CartPol-v1", "Did you mean"]),
        (["absent.yaml"], 2, ["absent.yaml", "No such file"]),
        (["Pendulum-v1"], 2, ["continuous"]),
        (["CartPole-v1", "--redis", "localhost"], 2, ["redis: expected a URL"]),
        ([*FAULTY, "env_kwargs.fault=raise"], 1, ["probes.py", "in move", "the gearbox seized"]),
        (
            [*FAULTY, "env_kwargs.fault=raise", "--actors", 0],
            1,
            ["probes.py", "in move", "the gearbox seized"],
        ),
        pytest.param(
            [*FAULTY, "env_kwargs.fault=crash", "--algo", "sarsa", "--actors", 1],
            1,
            ["process died 5 times in a row"],
            marks=pytest.mark.full,
        ),
    ],
    ids=lambda value: " ".join(map(str, value[-2:])) if isinstance(value, list) else None,
)
def test_the_command_names_the_cause(tmp_path, arguments, status, causes):
    done = command("train", *arguments, cwd=tmp_path)
    assert done.returncode == status, done.stderr
    assert all(cause in done.stderr for cause in causes), done.stderr
    assert not survivors(tmp_path)
    if status == 2:
        assert "Traceback" not in done.stderr
        assert not list(tmp_path.iterdir())


def test_an_unreachable_redis_is_named_without_its_password(tmp_path):
    port = free_port()
    done = command("train", "CartPole-v1", "--redis", f"redis://:hunter2@127.0.0.1:{port}", cwd=tmp_path)
    assert done.returncode == 1
    assert f"cannot use Redis at 127.0.0.1:{port}" in done.stderr
    assert "hunter2" not in done.stderr
    assert not list(tmp_path.iterdir())
    assert not survivors(tmp_path)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nan", "observation holds NaN"),
        ("reward", "reward is NaN"),
        ("shape", r"shape \(1,\), but its space has shape \(2,\)"),
        ("mask", "mask allows nothing"),
        ("huge", "dqn diverged"),
    ],
)
def test_unusable_numbers_stop_the_run_and_are_never_saved(train, tmp_path, fault, cause):
    with pytest.raises(qflock.RunFailed, match=cause):
        train("probes:Faulty-v0", env_kwargs={"fault": fault}, steps=2000, loss="squared", out=tmp_path)
    stored = RunDirectory(tmp_path)
    assert stored.summary()["status"] == "failed"
    assert stored.metrics()
    for arrays in (stored.policy()[1], stored.latest_checkpoint().method.arrays):
        assert all(np.isfinite(array).all() for array in arrays.values())


def test_weights_that_overflow_are_never_sent_or_saved(train, tmp_path):
    """One enormous step takes the weights past float32 while the loss is still finite."""
    optimizer = {"kind": "sgd", "max_gradient_norm": None}
    settings = {"learning_rate": 3e38, "optimizer": optimizer, "samples_per_step": 1, "warmup_steps": 0, "steps": 1000}
    with pytest.raises(qflock.RunFailed, match="its weights are NaN or infinite"):
        train("CartPole-v1", out=tmp_path, **settings)
    assert all(np.isfinite(array).all() for array in qflock.load(tmp_path).weights.values())


def test_a_folder_can_be_used_again_after_a_start_that_failed(train, tmp_path):
    with running_redis("--maxmemory", "1") as url, pytest.raises(qflock.RunFailed, match="maxmemory"):
        train("CartPole-v1", actors=1, redis=url, out=tmp_path)
    assert train("CartPole-v1", steps=16, out=tmp_path).summary["steps"] == 16


def test_a_slow_environment_is_not_a_failure(train):
    run = train("probes:Slow-v0", steps=4, envs_per_actor=1, actors=1, log_every_steps=1)
    assert run.summary["steps"] == 4
    assert len(run.metrics) > 1  # Its steps came as they were taken, not as one late chunk.


def test_more_actors_than_cores_run_and_more_than_memory_holds_are_refused(train, tmp_path, monkeypatch):
    actors = min(os.cpu_count(), 4) + 1
    run = train("probes:Loop-v0", algo="td", steps=20_000, actors=actors, chunk_length=4)
    stored = RunDirectory(run)
    assert len({chunk.subscription for chunk in stored.chunks(stored.latest_checkpoint().segments)}) == actors
    (tmp_path / "memory.max").write_text("4000000000\n")  # as in a container
    monkeypatch.setattr(machine, "LIMIT_FILES", [tmp_path / "memory.max"])
    with pytest.raises(qflock.BadInput, match="actors: 100 need at least 20 GB, and this machine has 4 GB"):
        train("probes:Loop-v0", algo="td", actors=100)


def under_way(folder, *arguments):
    process = start(
        "train",
        "CartPole-v1",
        "--steps",
        1e8,
        "--out",
        "run",
        "--set",
        "checkpoint.every_seconds=600",
        *arguments,
        cwd=folder,
    )
    metrics = folder / "run/metrics.jsonl"
    eventually(lambda: process.poll() is not None or (metrics.exists() and metrics.stat().st_size))
    return process


@pytest.mark.parametrize(
    "number", [signal.SIGINT, *(pytest.param(n, marks=pytest.mark.full) for n in (signal.SIGTERM, signal.SIGHUP))]
)
def test_a_signal_saves_the_run_and_leaves_nothing(tmp_path, number):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup the run would rightly ignore it.
    try:
        process = under_way(tmp_path)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert len(survivors(tmp_path)) > 5
    process.send_signal(number)
    done = finish(process)
    assert done.returncode == 128 + number, done.stderr
    assert not survivors(tmp_path)
    stored = RunDirectory(tmp_path / "run")
    assert stored.summary()["status"] == "interrupted"
    steps = stored.summary()["steps"]
    assert stored.latest_checkpoint().ledger.steps == steps >= 10_000
    again = command("resume", "run", "--steps", steps + 100, "--set", "eval.episodes=0", cwd=tmp_path)
    assert again.returncode == 0, again.stderr


def test_after_sigkill_nothing_lingers_and_redis_gives_the_steps_back(tmp_path):
    with running_redis() as url, redis.from_url(url) as client:
        process = under_way(tmp_path, "--redis", url)
        process.kill()
        finish(process)
        eventually(lambda: not survivors(tmp_path), 15)

        stored, (log,) = RunDirectory(tmp_path / "run"), client.keys("*:log")
        assert stored.latest_checkpoint().ledger.steps == 0
        logged = sum(codec.decode(fields[b"chunk"]).steps for _, fields in client.xrange(log) if b"chunk" in fields)
        done = command("resume", "run", "--steps", logged + 500, "--redis", url, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    steps = {1: 0, 2: 0}
    for chunk in stored.chunks(stored.latest_checkpoint().segments):
        steps[chunk.subscription >> 32] += chunk.steps
    assert steps == {1: logged, 2: 500}


def test_losing_redis_for_good_ends_the_run_with_a_checkpoint(tmp_path):
    with running_redis() as url:
        process = under_way(tmp_path, "--redis", url, "--set", "outage_seconds=1")
    done = finish(process)
    assert done.returncode == 1
    assert "cannot use Redis" in done.stderr
    assert RunDirectory(tmp_path / "run").latest_checkpoint().ledger.steps >= 10_000
    assert json.loads(command("eval", "run", "--json", "--episodes", 1, cwd=tmp_path).stdout)["returns"]
