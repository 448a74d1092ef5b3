"""RLlib reads the exported experience, and learns from it."""

import re
import shutil
import sys
import tracemalloc

import msgpack
import msgpack_numpy
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

import qflock
from probes import Guess, Probe
from qflock.exporting import rllib
from qflock.exporting.rllib import export_rllib
from qflock.launch.local_ray import make_scratch
from support import TESTS, command, eventually, survivors

STAMPS = {"algo": "q-learning", "features": {"kind": "raw"}, "learning_rate": 1e-30, "steps": 100, "envs_per_actor": 3}


class Screens(Probe):
    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)

    def start(self):
        return np.full((84, 84), self.t + 1, np.uint8), {}

    def move(self, action):
        return self.start()[0], self.t, self.t == 50, False, {}


SCREENS = {"frame_stack": 4, "warmup_steps": 5000, "replay": {"capacity": 10_000}}


def read_back(folder):
    """As RLlib's `OfflinePreLearner` decodes each row."""
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    items = pq.read_table(folder)["item"].to_pylist()
    states = [msgpack.unpackb(item, object_hook=msgpack_numpy.decode) for item in items]
    assert states[0].keys() == SingleAgentEpisode().get_state().keys()
    return [SingleAgentEpisode.from_state(state) for state in states]


def test_rllib_reads_what_qflock_episodes_gives(train, tmp_path, monkeypatch):
    monkeypatch.setattr(rllib, "FILE_BYTES", 4000)
    run = train("probes:Stamp-v0", behaviour=[0.25, 0.75], **STAMPS)
    exported = export_rllib(run, tmp_path / "out")
    theirs, ours = read_back(tmp_path / "out"), list(qflock.episodes(run))

    assert exported == (len(ours), sum(len(episode.rewards) for episode in ours))
    assert len(list((tmp_path / "out").iterdir())) > 1
    assert len({episode.id_ for episode in theirs}) == len(ours)
    assert {episode.terminated for episode in ours} == {False, True}
    for read, episode in zip(theirs, ours, strict=True):
        np.testing.assert_array_equal(read.to_numpy().get_observations(), episode.observations, strict=True)
        np.testing.assert_array_equal(read.get_actions(), episode.actions)
        np.testing.assert_array_equal(read.get_rewards(), episode.rewards)
        assert (read.is_terminated, read.is_truncated) == (episode.terminated, not episode.terminated)
        assert np.exp(read.get_extra_model_outputs("action_logp")) == pytest.approx(0.25 + episode.actions / 2)
        assert not any(read.get_infos())
    assert not sys.modules["ray"].is_initialized()


def test_the_command_writes_them_with_masks_in_the_infos(train, tmp_path):
    done = command("export", train("probes:Mask-v0", algo="sarsa", steps=4).directory, "--rllib", "out", cwd=tmp_path)
    assert done.stdout == "Wrote 2 episodes, with 4 steps, to out.\n"
    infos = read_back(tmp_path / "out")[0].get_infos()
    assert [info["action_mask"].tolist() for info in infos] == [[0, 1, 1], [0, 1, 1], [1, 1, 1]]


def test_nested_spaces_survive_rllibs_buffer_with_actions_from_zero(train, tmp_path):
    from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer

    seen = spaces.Tuple([spaces.Discrete(2, start=5), spaces.Dict(x=spaces.Box(0, 1, (2,)))])
    done = spaces.Dict(a=spaces.Discrete(2, start=-1), b=spaces.MultiDiscrete([2], start=[3]))
    pairs = [((5 + i, {"x": np.float32([i, 0.5])}), {"a": -1, "b": [3]}) for i in range(2)]
    run = train(lambda: Guess(seen, done, pairs), behaviour="uniform", **STAMPS)
    export_rllib(run, tmp_path / "out")
    theirs = read_back(tmp_path / "out")
    for read, episode in zip(theirs, qflock.episodes(run), strict=True):
        np.testing.assert_equal(read.get_observations(), episode.observations)
        (action,) = episode.actions
        np.testing.assert_equal(read.get_actions(0), {"a": action["a"] + 1, "b": action["b"] - 3})

    buffer = EpisodeReplayBuffer()
    buffer.add(theirs)
    for sampled in buffer.sample(8, n_step=1, batch_length_T=None, sample_episodes=True):
        category, rest = sampled.get_observations(0)
        assert rest["x"].tolist() == [category - 5, 0.5]


def test_a_large_episode_is_cut_into_truncated_parts_with_whole_stacks(train, tmp_path, monkeypatch):
    monkeypatch.setattr(rllib, "EPISODE_BYTES", 21 * 4 * 84 * 84)
    run = train(Screens, steps=50, envs_per_actor=1, **SCREENS)
    assert export_rllib(run, tmp_path / "out") == (3, 50)
    (episode,), parts = qflock.episodes(run), read_back(tmp_path / "out")
    assert [(part.is_terminated, part.is_truncated) for part in parts] == [(False, True), (False, True), (True, False)]
    for start, part in zip((0, 20, 40), parts, strict=True):
        np.testing.assert_array_equal(part.get_observations(), episode.observations[start : start + 21])
        np.testing.assert_array_equal(part.get_rewards(), episode.rewards[start : start + 20])


def test_memory_holds_neither_the_log_nor_the_episodes_under_way(train, tmp_path, monkeypatch):
    monkeypatch.setattr(rllib, "FILE_BYTES", 1)
    run = train(Screens, steps=3200, envs_per_actor=64, chunk_length=2, **SCREENS)
    tracemalloc.start()
    try:
        steps = export_rllib(run, tmp_path / "out").steps
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < steps * 84 * 84 / 2


def test_it_never_overwrites_and_leaves_nothing_half_written(train, tmp_path, monkeypatch):
    monkeypatch.setattr(rllib, "FILE_BYTES", 1)
    run, folder = train("probes:Stamp-v0", **STAMPS), tmp_path / "exports/out"
    with pytest.raises(qflock.BadInput, match="cannot write"):
        export_rllib(run, folder)
    folder.mkdir(parents=True)
    export_rllib(run, folder)
    with pytest.raises(qflock.BadInput, match="never overwritten"):
        export_rllib(run, folder)

    last = max((run.directory / "experience").iterdir())
    last.write_bytes(last.read_bytes()[:-5])
    with pytest.raises(qflock.BadInput, match="damaged"):
        export_rllib(run, folder.with_name("damaged"))
    with pytest.raises(qflock.BadInput, match="no whole episode"):
        export_rllib(train("probes:Endless-v0", algo="sarsa", steps=5), folder.with_name("endless"))
    numbered = spaces.Dict({1: spaces.Discrete(2)})
    with pytest.raises(qflock.BadInput, match="keys are strings"):
        odd = train(lambda: Guess(numbered, spaces.Discrete(2), [({1: 0}, 0)] * 2), **STAMPS)
        export_rllib(odd, folder.with_name("numbered"))
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.full
def test_rllib_clones_a_good_policy_from_its_log(train, tmp_path):
    good = train("CartPole-v1", steps=150_000, until_return=475, eval={"episodes": 20})
    log = train("CartPole-v1", behaviour=good, **STAMPS | {"steps": 50_000, "envs_per_actor": 10})
    export_rllib(log, tmp_path / "out")
    scratch = make_scratch()
    try:
        done = command(
            TESTS / "clone_behaviour.py", tmp_path / "out", 1, scratch, cwd=tmp_path, program=[sys.executable]
        )
        eventually(lambda: not survivors(tmp_path) and not survivors(scratch))
    finally:
        shutil.rmtree(scratch)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    assert float(re.search("mean return: (.*)", done.stdout)[1]) >= 400
