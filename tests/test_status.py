"""`qflock status` names the part that holds a job back."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from fleet import job_arguments
from qflock import status
from support import command


@contextmanager
def slow_link(target, seconds):
    """A relay on loopback that holds back each piece that it passes on. Yields its address."""

    def carry(source, sink):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                time.sleep(seconds)
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                with suppress(ConnectionError):
                    far = socket.create_connection(target)
                    for way in ((near, far), (far, near)):
                        threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield "{}:{}".format(*listener.getsockname())
        listener.shutdown(socket.SHUT_RDWR)


def verdict(fleet, job, *actor_arguments, actors=1):
    fleet.start("replay", "--redis", "")
    fleet.start("learner", *job)
    for number in range(actors):
        fleet.start(f"actor{number}", *actor_arguments)
    began = fleet.until(lambda found: found["actors"] == actors and found["updates"])["wall_seconds"]
    fleet.until(lambda found: found["wall_seconds"] > began + 4)
    done = command("status", fleet.address("learner"), "--json", cwd=fleet.folder, env=fleet.secrets)
    return json.loads(done.stdout)


def test_a_slow_environment(fleet):
    found = verdict(fleet, job_arguments(pause=0.02))
    assert found["bottleneck"] == "actors", found
    assert "would fill it. Their time goes mostly to the environment" in found["advice"]
    assert fleet.until(lambda _: fleet.run.metrics()) and status.of_directory(fleet.run.path)["status"] == "running"
    fleet.stop("actor0")
    assert fleet.until(lambda found: not found["actors"])["bottleneck"] == "no actors"
    fleet.stop("learner")
    text = command("status", "run", cwd=fleet.folder).stdout
    assert text.startswith("q-learning on probes:Stamp-v0: killed\n"), text
    assert "would fill it" in text
    assert command("status", fleet.address("learner"), cwd=fleet.folder).returncode == 1


def test_a_slow_learner(fleet):
    job = job_arguments(pause=0, algo="replay-td", samples_per_step=20_000, warmup_steps=0)
    assert (found := verdict(fleet, job))["bottleneck"] == "learner", found


@pytest.mark.parametrize("far", ["replay", pytest.param("learner", marks=pytest.mark.full)])
def test_a_slow_link(fleet, far):
    with slow_link(fleet.address(far), 0.1) as address:
        assert (found := verdict(fleet, job_arguments(), f"--{far}", address))["bottleneck"] == "link", found


@pytest.mark.full
def test_an_on_policy_window(fleet):
    assert (found := verdict(fleet, job_arguments(pause=0.02, algo="sarsa"), actors=4))["bottleneck"] == "window", found


def test_the_advice_counts_the_actors_that_would_fill_the_learner():
    measured = {"learner_waiting": 0.8, "actors_waiting": 0.0, "actors_stepping": 0.9, "busy_actors": 3.0}
    found = status.diagnosed(
        {"status": "running", "actors": 3, "lock_step": False, "most_busy_actors": None} | measured
    )
    assert found["advice"].startswith("the learner waits 80% of the time: about 12 more actors would fill it")
    on_policy = status.diagnosed(found | {"algo": "sarsa", "actors": 1, "busy_actors": 1.0, "most_busy_actors": 2})
    assert on_policy["advice"].endswith("more than 2 need a larger window_steps")
    assert status.diagnosed(found | {"seconds_since_step": 31})["bottleneck"] == "stalled"


def test_a_finished_lock_step_run_and_a_folder_that_is_no_run(train, tmp_path):
    run = train(
        "probes:Loop-v0", algo="td", steps=600, envs_per_actor=1, wrappers=[{"probes:Paced": {"seconds": 0.002}}]
    )
    found = status.of_directory(run)
    assert (found["status"], found["steps"], found["bottleneck"]) == ("finished", 600, "actors")
    done = command("status", ".", cwd=tmp_path)
    assert (done.returncode, "not a run directory" in done.stderr) == (2, True)
