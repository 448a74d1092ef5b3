import itertools
import os

import pytest
from hypothesis import settings

import qflock
from fleet import fleet_in
from redis_server import running_redis

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Threads that spin crawl when another test shares the cores.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def redis_url():
    with running_redis() as url:
        yield url


@pytest.fixture
def fleet(tmp_path):
    with fleet_in(tmp_path) as started:
        yield started


@pytest.fixture
def placement(request):
    """Settings for lock-step, or for two Ray actors with Redis."""
    if request.param == "lock-step":
        return {"actors": 0}
    return {"actors": 2, "redis": request.getfixturevalue("redis_url")}


@pytest.fixture
def train(tmp_path):
    """`qflock.train` into a scratch folder; by default on the CPU, in lock-step and unevaluated."""
    folders = (tmp_path / f"run-{number}" for number in itertools.count())

    def train(target, /, **settings):
        usual = {"actors": 0, "device": "cpu", "eval": {"episodes": 0}, "out": next(folders), "quiet": True}
        return qflock.train(target, **usual | settings)

    return train
