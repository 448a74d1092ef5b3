import json
from contextlib import closing

import numpy as np
import pytest
import redis
import torch

import qflock
from qflock.actor.actor import Actor
from qflock.envs.atari import AtariSimulator
from qflock.envs.lanes import Lanes
from qflock.experience import codec
from qflock.experience.chunk import Rows
from qflock.methods.deep.network import QNetwork
from qflock.methods.deep.replica import Replica
from redis_server import running_redis
from support import command, job_for

ONE = np.arange(1)


def random_play(env, steps, **settings):
    spec, job = job_for(env, envs_per_actor=1, warmup_steps=steps, **settings)
    with closing(Actor(spec, job, 0)) as actor:
        (chunk,) = actor.collect(0, steps)
    return job, chunk


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_step_is_four_frames(env):
    spec, job = job_for(env)
    simulator = AtariSimulator(spec, job.settings, 1)
    simulator.reset([0])

    def frame_number():
        return simulator.emulators[0].reset(options={"reset_mask": np.zeros(1, bool)})[1]["frame_number"][0]

    before = frame_number()
    for _ in range(100):
        simulator.step(ONE, ONE)
    assert frame_number() - before == 400


@pytest.mark.parametrize(("env", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0.0)])
def test_the_id_decides_sticky_actions(env, sticky):
    def frames(**kwargs):
        return random_play(env, 200, env_kwargs=kwargs)[1].rows.observations

    usual = frames()
    assert np.array_equal(usual, frames(repeat_action_probability=sticky))
    assert not np.array_equal(usual, frames(repeat_action_probability=0.25 - sticky))


def test_scores_are_raw_and_a_lost_life_does_not_end_the_game():
    job, chunk = random_play("SpaceInvadersNoFrameskip-v4", 1500)
    events = chunk.rows.events
    end = np.flatnonzero(events["terminated"])[0]
    game = events[: end + 1]
    assert game["life_lost"].sum() == 2  # of three lives; the last ends the game
    assert game["first"].sum() == 1
    assert game["reward"].max() >= 5
    assert chunk.counters.episode_returns[0] == game["reward"].sum()
    assert events["first"][end + 1]

    replica = Replica(job, torch.device("cpu"))
    replica.add(chunk)
    assert replica.transitions(np.flatnonzero(events["life_lost"])).discounts.max() == 0
    assert 0.9 < replica.transitions(np.flatnonzero(game["life_lost"]) + 1).discounts.min() < 1
    assert 1 <= replica.transitions(replica.since(0)).returns.max() < 3  # clipped


def test_fire_is_not_pressed_for_the_agent():
    spec, job = job_for("BreakoutNoFrameskip-v4")
    lanes = Lanes(spec, job, 1)
    lanes.reset([0])
    idle = Rows.join([lanes.step(ONE, np.array([0]))[0] for _ in range(100)])
    assert not idle.events["life_lost"].any()
    fired = Rows.join([lanes.step(ONE, np.array([1]))[0] for _ in range(100)])
    assert fired.events["life_lost"].any()


def test_a_time_limit_keeps_the_final_frame_and_stores_no_reset_step():
    _, whole = random_play("PongNoFrameskip-v4", 60)
    _, cut = random_play("PongNoFrameskip-v4", 60, max_episode_steps=50)
    assert np.array_equal(cut.rows.observations[:51], whole.rows.observations[:51])
    assert np.flatnonzero(cut.rows.events["truncated"]).tolist() == [50]
    assert np.flatnonzero(cut.rows.events["first"]).tolist() == [0, 51]
    assert not np.array_equal(cut.rows.observations[50], cut.rows.observations[51])


def test_a_time_limit_restarts_only_the_game_that_met_it():
    def frames(limits):
        spec, job = job_for("PongNoFrameskip-v4")
        simulator = AtariSimulator(spec, job.settings, 2)
        simulator.reset([0, 1])
        simulator.time_limit = np.array(limits)
        return [simulator.step(np.arange(2), np.array([2, 2]))[0].observations for _ in range(60)]

    same = (np.array(frames([30, 99])) == np.array(frames([99, 99]))).all(2)
    assert same[:, 1].all()
    assert same[:30, 0].all()
    assert not same[30:, 0].any()


def test_games_apart_are_the_same_games_and_rest_while_left_out():
    spec, job = job_for("BreakoutNoFrameskip-v4", max_episode_steps=170)
    together, apart = (AtariSimulator(spec, job.settings, 3, apart=apart) for apart in (False, True))
    np.testing.assert_equal(tuple(apart.reset([4, 5, 6])), tuple(together.reset([4, 5, 6])))
    events = []
    for actions in np.random.default_rng(0).integers(4, size=(400, 3)):
        expected, found = (simulator.step(np.arange(3), actions) for simulator in (together, apart))
        np.testing.assert_equal(found, expected)
        events.append(found[0].events)
    assert all(np.concatenate(events)[key].any() for key in ("reward", "life_lost", "terminated", "truncated"))

    for _ in range(20):
        apart.step(np.array([0, 2]), np.array([1, 1]))
    one = np.array([1])
    np.testing.assert_equal(apart.step(one, one), together.step(one, one))


def test_the_full_action_space_can_be_chosen():
    assert job_for("ALE/Pong-v5")[1].actions.count == 6
    assert job_for("ALE/Pong-v5", env_kwargs={"full_action_space": True})[1].actions.count == 18


def test_what_the_batched_emulator_cannot_do_is_refused_with_the_way_out(train):
    settings = {"env_kwargs": {"obs_type": "ram"}, "envs_per_actor": 1, "steps": 50}
    with pytest.raises(qflock.BadInput, match=r"env_kwargs\.obs_type: .*atari\.native=false"):
        train("ALE/Pong-v5", **settings)
    policy = train("ALE/Pong-v5", atari={"native": False}, **settings).policy
    assert policy.q_values(np.zeros(128, np.uint8)).shape == (6,)


def test_the_nature_preset_is_the_papers_agent():
    _, job = job_for("PongNoFrameskip-v4", preset="nature", steps=100_000)
    settings = job.settings
    shapes = [tuple(weight.shape) for weight in QNetwork(job).parameters() if weight.dim() > 1]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136), (6, 512)]
    assert (settings.replay.capacity, settings.warmup_steps, settings.gamma) == (1_000_000, 50_000, 0.99)
    steps_an_update = settings.batch_size / settings.samples_per_step
    assert (
        settings.batch_size,
        steps_an_update,
        settings.target_network.period_updates * steps_an_update,
    ) == (
        32,
        4,
        10_000,
    )
    assert (settings.optimizer.kind, settings.learning_rate, settings.optimizer.epsilon) == (
        "rmsprop",
        2.5e-4,
        0.01,
    )
    assert (settings.exploration.end, settings.exploration.decay_steps, settings.eval.epsilon) == (
        0.1,
        1e6,
        0.05,
    )
    assert (settings.n_step, settings.double, settings.dueling, settings.clip_rewards) == (
        1,
        False,
        False,
        True,
    )


def test_nature_weights_reach_ray_actors_and_the_policy_takes_stacks(tmp_path):
    """The weights are over gRPC's usual limit, and the id needs no import."""
    small = ["warmup_steps=200", "envs_per_actor=4", "max_episode_steps=30", "eval.episodes=2", "learner_threads=1"]
    sets = [word for setting in small for word in ("--set", setting)]
    done = command("train", "ALE/Pong-v5", "--preset", "nature", "--steps", 600, "--out", "run", *sets, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["updates"] == 100

    policy, episode = qflock.load(tmp_path / "run"), next(qflock.episodes(tmp_path / "run"))
    assert sum(array.nbytes for array in policy.weights.values()) > 6.7e6
    assert episode.observations.shape == (31, 4, 84, 84)
    assert not episode.observations[0, :3].any()
    assert np.array_equal(episode.observations[9, :3], episode.observations[8, 1:])
    assert policy.act(episode.observations[9]) in range(6)


def test_a_pong_step_is_small_in_redis_and_in_the_replica(train):
    with running_redis() as url, redis.from_url(url) as client:
        untrimmed = {"every_seconds": 3600}
        train("PongNoFrameskip-v4", steps=6400, warmup_steps=6400, actors=1, redis=url, checkpoint=untrimmed)
        (log,) = client.keys("*:log")
        assert sum(codec.decode(fields[b"chunk"]).steps for _, fields in client.xrange(log)) == 6400
        assert sum(client.memory_usage(key, samples=0) for key in client.keys("*")) / 6400 <= 300

    replica = Replica(job_for("PongNoFrameskip-v4")[1], torch.device("cpu"))
    held = sum(part.nbytes for part in vars(replica).values() if hasattr(part, "nbytes"))
    assert 84 * 84 < held / replica.capacity <= 7500
