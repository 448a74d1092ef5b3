"""`train` outlives its own processes, and an environment that goes wrong now and then."""

import os
from contextlib import suppress

import psutil
import pytest

import qflock
from fleet import job_arguments
from probes import hold_the_interpreter
from qflock import status
from qflock.methods.classic.base import Classic
from qflock.store.directory import RunDirectory
from support import eventually, finish, ray_in_full, start, survivors


def flaky(folder, times, how="raise"):
    return {"env_kwargs": {"folder": str(folder), "times": times, "how": how}, "algo": "sarsa", "envs_per_actor": 2}


@ray_in_full
def test_errors_of_the_environment_are_put_up_with_as_far_as_allowed(train, placement, tmp_path, caplog):
    run = train("probes:Flaky-v0", steps=4000, env_restarts=4, **flaky(tmp_path, 3) | placement)
    assert run.summary["steps"] == 4000
    assert caplog.text.count("ConnectionError: the simulator went away") == len(list(tmp_path.glob("*.fault"))) >= 3
    assert {len(episode.rewards) for episode in qflock.episodes(run)} == {20}
    with pytest.raises(qflock.RunFailed, match=r"(?s)all 2 env_restarts are used.*the simulator went away"):
        train("probes:Flaky-v0", steps=10**6, env_restarts=2, **flaky(tmp_path, 99) | placement)


@ray_in_full
def test_the_allowance_covers_evaluation(train, placement, tmp_path):
    settings = flaky(tmp_path, 2) | placement | {"eval": {"episodes": 20, "envs": 1}}
    assert train("probes:Flaky-v0", steps=100, env_restarts=2, **settings).summary["eval_return"] == 20
    assert len(list(tmp_path.glob("*.fault"))) == 2


def test_one_error_as_the_evaluator_starts_costs_one_restart(train, tmp_path):
    fussy = {"record": str(tmp_path / "refused"), "nice": os.nice(0)}
    run = train(
        "probes:Fussy-v0", env_kwargs=fussy, algo="sarsa", steps=99, actors=1, env_restarts=1, eval={"episodes": 1}
    )
    assert (run.summary["eval_return"], (tmp_path / "refused").exists()) == (1, True)


@pytest.mark.full
def test_a_run_whose_only_actor_stays_frozen_ends(train):
    def freeze(progress):
        for process in psutil.Process().children(recursive=True):
            if process.name().startswith("ray::RayActor"):
                process.suspend()

    with pytest.raises(qflock.RunFailed, match="no actor has sent a step for 22 s"):
        train("probes:Loop-v0", algo="td", steps=10**7, actors=1, silence_seconds=1, outage_seconds=20, callback=freeze)


@pytest.mark.parametrize("how", ["hang", pytest.param("crash", marks=pytest.mark.full)])
def test_an_actor_that_hangs_or_crashes_is_replaced(train, tmp_path, how):
    run = train("probes:Flaky-v0", steps=2000, actors=1, silence_seconds=3, **flaky(tmp_path, 1, how))
    assert (run.summary["steps"], len(list(tmp_path.glob("*.fault")))) == (2000, 1)


@pytest.mark.full
def test_an_environment_that_always_hangs_ends_the_run(train):
    with pytest.raises(qflock.RunFailed, match="silence_seconds"):
        train(
            "probes:Loop-v0", algo="sarsa", actors=1, silence_seconds=1, wrappers=[{"probes:Paced": {"seconds": 999}}]
        )


@pytest.mark.full
def test_a_role_that_is_busy_outside_python_is_not_taken_for_dead(train):
    def think(progress):
        hold_the_interpreter(9 * (progress.steps == 6))

    shape = {"actors": 1, "envs_per_actor": 1, "chunk_length": 2, "log_every_steps": 2}
    run = RunDirectory(train("probes:Engrossed-v0", algo="sarsa", steps=20, callback=think, **shape))
    assert list(run.latest_checkpoint().ledger.sequences) == [1 << 32]  # the first subscription of the first epoch


def test_what_was_kept_for_an_actor_goes_with_it(train, tmp_path, monkeypatch):
    sizes, learn = [], Classic.learn

    def measuring(method, *arguments):
        learn(method, *arguments)
        sizes.append((len(method._traces), len(method._framer.stitcher._held)))

    monkeypatch.setattr(Classic, "learn", measuring)
    run = train("probes:Flaky-v0", steps=4000, env_restarts=5, **flaky(tmp_path, 5))
    assert (max(sizes), len(RunDirectory(run).latest_checkpoint().ledger.sequences)) == ((1, 1), 1)


def role_of(process, launcher):
    if process.ppid() != launcher.pid:
        return process.name().partition(".")[0]
    return "evaluator" if process.nice() > psutil.Process().nice() else "driver" if process.children() else "replay"


@pytest.mark.parametrize(
    "victims",
    [
        ["ray::RayActor", "replay", "evaluator"],
        pytest.param(["driver", "raylet", "gcs_server"], marks=pytest.mark.full),
    ],
    ids=["roles", "ray"],
)
def test_a_run_outlives_each_of_its_processes(tmp_path, victims):
    job = job_arguments(**{"eval.episodes": 1, "eval.every_steps": 300, "checkpoint.every_seconds": 1})
    launcher, run = start("train", *job, "--actors", 1, "--out", "run", cwd=tmp_path), RunDirectory(tmp_path / "run")

    def progress():
        assert launcher.poll() is None, finish(launcher).stderr
        return status.of_directory(run.path).get("eval_steps", 0) if run.metrics_file.exists() else 0

    def find(victim):
        for process in psutil.Process(launcher.pid).children(recursive=True):
            with suppress(psutil.Error):
                if role_of(process, launcher) == victim and process.status() != psutil.STATUS_ZOMBIE:
                    return process
        return None

    try:
        eventually(progress)
        for victim in victims:
            (first := find(victim)).kill()
            eventually(lambda: progress() and find(victim) not in (None, first))  # noqa: B023
            eventually(lambda: find("ray::RayActor"))  # One that has lost its Ray works on for a moment.
            before = progress()
            eventually(lambda: progress() > before + 600)  # noqa: B023
    finally:
        launcher.terminate()
        done = finish(launcher)
    assert done.returncode == 143, done.stderr
    assert not survivors(tmp_path)
