"""TensorBoard events, and values of `info` as metrics."""

import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qflock
from probes import Probe
from redis_server import free_port
from support import ray_in_full, scrape

TINY = {"algo": "q-learning", "envs_per_actor": 1, "chunk_length": 2, "log_every_steps": 2}


class Informer(Probe):
    """Episodes take two steps. Every fourth is a success, and only the even ones give their number."""

    episode = 0

    def __init__(self, success=None):
        self.success = success

    def start(self):
        self.episode += 1
        return 0, {}

    def move(self, action):
        info = {"is_success": np.bool_(self.episode % 4 == 0) if self.success is None else self.success, "name": "x"}
        if self.t == 1:
            return 0, 1, False, False, {"is_success": True, "number": -1}
        return 0, 1, True, False, info | ({} if self.episode % 2 else {"number": self.episode})


def assert_events_are_the_metrics(run):
    events = EventAccumulator(str(run.directory / "tensorboard"), {"scalars": 0}).Reload()
    keys = {key.replace(".", "/"): key for row in run.metrics for key in row if key != "steps"}
    assert set(events.Tags()["scalars"]) == set(keys)
    for tag, key in keys.items():
        wanted = [(row["steps"], row[key]) for row in run.metrics if key in row]
        np.testing.assert_allclose([(event.step, event.value) for event in events.Scalars(tag)], wanted, rtol=1e-6)
    return keys


def test_tensorboard_reads_every_row_and_none_that_a_resume_dropped(train):
    settings = {"info_keys": ["is_success"], "eval": {"episodes": 1, "every_steps": 10}}
    run = train(Informer, steps=20, **settings, **TINY)
    assert assert_events_are_the_metrics(run).keys() >= {"loss", "eval_return", "episode_return", "info/is_success"}

    shutil.copytree(run.directory / "checkpoints", earlier := run.directory.with_name("earlier"))
    assert_events_are_the_metrics(qflock.resume(run, steps=60, quiet=True))
    shutil.rmtree(run.directory / "checkpoints")  # As if it had been killed before its next checkpoint.
    shutil.copytree(earlier, run.directory / "checkpoints")
    (run.directory / "summary.json").unlink()
    run = qflock.resume(run, steps=40, quiet=True)
    assert max(row["steps"] for row in run.metrics) == 40
    assert_events_are_the_metrics(run)


def test_events_can_be_turned_off_and_made_later(train):
    run = train(Informer, steps=10, tensorboard=False, **TINY)
    assert not (run.directory / "tensorboard").exists()
    assert_events_are_the_metrics(qflock.resume(run, steps=20, tensorboard=True, quiet=True))


@ray_in_full
def test_a_key_is_averaged_over_the_last_twenty_episodes_that_ended_with_it(train, placement, caplog):
    port, pages = free_port(), []
    settings = TINY | placement | {"actors": min(1, placement["actors"]), "metrics_port": port, "log_every_steps": 100}
    keys = ["is_success", "number", "absent"]
    run = train(Informer, steps=200, info_keys=keys, callback=lambda _: pages.append(scrape(port)), **settings)
    wanted = {"is_success": 0.25, "number": np.mean(range(62, 101, 2))}
    assert {key[5:]: value for key, value in run.metrics[-1].items() if key.startswith("info.")} == wanted
    assert {key[1]: value for key, value in pages[-1].items() if key[0] == "qflock_episode_info"} == wanted
    assert "no episode's last info had 'absent'" in caplog.text


def test_the_recent_values_survive_a_resume(train):
    run = train(Informer, steps=8, info_keys=["number"], **TINY)
    assert qflock.resume(run, steps=12, quiet=True).metrics[-1]["info.number"] == pytest.approx((2 + 4 + 2) / 3)


@pytest.mark.parametrize("value", ["yes", np.nan, [1, 2], np.zeros(2)])
def test_a_value_that_is_no_number_stops_the_run_with_its_key(train, value):
    with pytest.raises(qflock.RunFailed, match=r"info\['is_success'\] is in info_keys, so it must be a finite number"):
        train(lambda: Informer(value), steps=8, info_keys=["is_success"], **TINY)


def test_the_batched_emulator_has_no_info(train):
    with pytest.raises(qflock.BadInput, match=r"atari\.native=false"):
        train("ALE/Pong-v5", info_keys=["lives"])
