"""Helpers that several test modules share."""

import os
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from qflock import methods
from qflock.actor.actor import Actor
from qflock.experience.chunk import EVENT, Chunk, Rows
from qflock.studies import rig

TESTS = Path(__file__).parent
ROOT = TESTS.parent
QFLOCK = str(Path(sys.executable).with_name("qflock"))

both_placements = pytest.mark.parametrize("placement", ["lock-step", "ray"], indirect=True)
ray_in_full = pytest.mark.parametrize(
    "placement", ["lock-step", pytest.param("ray", marks=pytest.mark.full)], indirect=True
)


def job_for(env, **settings):
    """The environment's spec, and the job that `train` would run."""
    return rig.job_for({"env": env}, settings)


def small_chunk(subscription, sequence):
    rows = Rows(np.full((2, 4), sequence % 256, np.uint8), np.zeros(2, EVENT), np.ones((2, 2), bool))
    return Chunk(subscription, sequence, 1, np.array([2]), rows)


def start(*arguments, cwd, env=None, program=(QFLOCK,)):
    """Start a command that can import the probes. Its processes are marked with its folder."""
    surroundings = os.environ | {"PYTHONPATH": str(TESTS), "TEST_FOLDER": str(cwd)} | (env or {})
    command = [*program, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=surroundings, text=True, stdout=-1, stderr=-1)


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def command(*arguments, **options):
    return finish(start(*arguments, **options))


def unsharing():
    """The command that gives a program its own network and mounts."""
    unshare = ["unshare", "--net", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*unshare, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("this user may not make a namespace")
    return unshare


def survivors(folder):
    """Live processes that came from commands started in this folder. Ray hides its workers' variables."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TEST_FOLDER") == str(folder) or process.cwd() == str(folder):
                found.append(process)
    return found


def scrape(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=10) as page:
        families = text_string_to_metric_families(page.read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


@contextmanager
def built(env, **settings):
    """An actor and a method for the job, without the learner around them."""
    spec, job = job_for(env, **settings)
    with closing(Actor(spec, job, 0)) as actor, methods.find(job.settings.algo).method(job) as method:
        yield actor, method


def fed(steps, env="CartPole-v1", **settings):
    """A DQN on the CPU, and chunks of 16 steps with the run's total after each."""
    import torch

    from qflock.methods.deep.dqn import DQN

    usual = {"envs_per_actor": 2, "warmup_steps": 64, "batch_size": 8, "samples_per_step": 2}
    spec, job = job_for(env, **usual | settings)
    with closing(Actor(spec, job, 0)) as actor:
        chunks = [(next(actor.collect(0, 16)), total) for total in range(16, steps + 1, 16)]
    return DQN(job, torch.device("cpu")), chunks
