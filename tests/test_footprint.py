"""A default run stays on loopback, and leaves behind only its directory."""

import json
import sys
import time
from pathlib import Path

import psutil
import pytest

from support import QFLOCK, TESTS, command, eventually, survivors, unsharing

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.fixture
def watch(tmp_path):
    """Runs a command with no network and 64 MB of /dev/shm."""
    unshare = unsharing()

    def watch(*arguments, env=None):
        script = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && "$@" && ls -A /dev/shm'
        program = [*unshare, "sh", "-c", script, "sh", sys.executable, str(TESTS / "watch_sockets.py")]
        done = command(*arguments, cwd=tmp_path, env=env, program=program)
        assert done.returncode == 0, done.stderr
        report, *shared_memory = done.stdout.splitlines()
        return json.loads(report) | {"shared_memory": shared_memory, "output": done.stderr}

    return watch


def test_the_watcher_sees_a_public_listener_and_a_packet_with_no_route(watch):
    listen = "import socket, time; s = socket.create_server(('', 0)); time.sleep(2)"
    assert watch(sys.executable, "-c", listen)["addresses"] == ["0.0.0.0"]
    knock = "import socket; socket.socket().connect_ex(('127.0.0.1', 9))"
    assert watch("--down", sys.executable, "-c", knock)["unrouted"] > 0


def test_a_default_run_keeps_to_itself(watch, tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "t".ljust(120, "t")
    home.mkdir(), scratch.mkdir()
    before = set(Path("/tmp").iterdir())
    # Long enough for Ray's head to have made its first usage report, were it going to.
    report = watch(QFLOCK, "train", "CartPole-v1", "--steps", 50_000, env={"HOME": str(home), "TMPDIR": str(scratch)})

    assert report["status"] == 0, report["output"]
    assert set() < set(report["addresses"]) <= LOOPBACK
    assert report["unrouted"] == 0
    assert not survivors(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"runs", home.name, scratch.name}
    assert [*home.iterdir(), *scratch.iterdir(), *report["shared_memory"]] == []
    new = [path for path in set(Path("/tmp").iterdir()) - before if path.name.startswith(("ray", "qflock"))]
    eventually(lambda: not any(path.exists() for path in new), 240)  # A test that runs beside this one may own some.


@pytest.mark.parametrize("steps", [24_000, pytest.param(300_000, marks=pytest.mark.full)])
def test_memory_levels_off_once_replay_is_full(train, steps):
    """Pong, behind a learner that is slower than its actor. Keeping every frame would add 7 kB a step."""
    sizes = []

    def measure(progress):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sizes.append(sum(process.memory_info().rss for process in processes))
        time.sleep(0.1)

    settings = {"replay": {"capacity": 5000}, "samples_per_step": 0.25, "checkpoint": {"every_steps": 4000}}
    train("PongNoFrameskip-v4", steps=steps, actors=1, callback=measure, **settings)
    settled = sizes[len(sizes) // 2 :]
    assert max(settled) - settled[0] < 20e6
