import functools
import re
from pathlib import Path

import gymnasium as gym
import pytest

import qflock
from qflock.settings.reading import from_assignment, from_file, merge
from qflock.settings.schema import FIELDS, validate
from qflock.store.directory import RunDirectory
from support import ROOT, TESTS, command, job_for


@pytest.mark.parametrize(
    "text",
    [
        "env: CartPole-v1\nsteps: 1e6\nlearning_rate: 1e-4\nreplay:\n  capacity: 50000\n",
        "\ufeffenv: CartPole-v1\r\nsteps: 1_000_000\r\nlearning_rate: .0001\r\nreplay.capacity: 5e4\r\n",
        '---\n{"env": CartPole-v1, steps: "1000000", learning_rate: 1E-4, replay: {capacity: 5.0e+4}}',
    ],
)
def test_files_as_people_write_them(tmp_path, text):
    (path := tmp_path / "réglages.yaml").write_bytes(text.encode())
    settings = validate(from_file(path))
    assert (settings.steps, settings.learning_rate, settings.replay.capacity) == (1_000_000, 1e-4, 50_000)
    assert type(settings.steps) is int


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps: 1\nsteps: 2", "line 2: duplicate key steps, first given on line 1"),
        ("replay.capacity: 1\nsteps: 1\nreplay:\n  capacity: 2", "line 4: duplicate key replay.capacity, .* line 1"),
        ("replay: {enabled: true}\nreplay: {capacity: 2}", "line 2: duplicate key replay"),
        ("wrappers:\n- A: {b: 1,\n      b: 2}", "line 3: .*duplicate key"),
        ("replay:\n\tcapacity: 2", "line 2: YAML is indented with spaces"),
        ("# caf\udce9\nsteps: 1", "not UTF-8"),
        ("a: &a [*a]", "nest at most 32 deep"),
        ("a: " + "[" * 5000, "line 1"),
        ("a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12)), "aliases expand"),
        ("steps: !!python/name:os.getcwd ''", "line 1"),
        ("- a", "key: value"),
        ("a: [", "line 1"),
        ("#" * 2**21, "at most"),
    ],
    ids=lambda text: text[:30],
)
def test_unreadable_files_are_refused(tmp_path, text, cause):
    (path := tmp_path / "job.yaml").write_text(text, errors="surrogateescape")
    with pytest.raises(qflock.BadInput, match=cause):
        from_file(path)


def test_a_file_without_an_end_is_refused():
    with pytest.raises(qflock.BadInput, match="at most 1,048,576 bytes"):
        from_file(Path("/dev/zero"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_gives_the_same_run(train, tmp_path, encoding):
    clean = "env: CartPole-v1\nalgo: sarsa\nfeatures: raw\nsteps: 1000\nlearning_rate: 0.0001\nseed: 100000\n"
    saved = "# Réglages\n" + clean.replace("100000", "100_000").replace("1000", "1e3").replace("0.0001", "1e-4 ")
    (folder := tmp_path / "expériences d’été").mkdir()
    (tmp_path / "clean.yaml").write_text(clean)
    (folder / "tâche.YAML").write_text(saved, encoding, newline="\r\n")
    one, other = train(tmp_path / "clean.yaml"), train(str(folder / "tâche.YAML"), out=folder / "résultat")
    assert RunDirectory(one).config() == RunDirectory(other).config()
    assert one.policy.weights.tobytes() == qflock.load(other).weights.tobytes()


def test_the_command_line_beats_the_file_and_reads_numbers_alike(tmp_path):
    (tmp_path / "job.yaml").write_text("env: CartPole-v1\nsteps: 7\nreplay: {capacity: 1e4}\neval: {episodes: 0}")
    sets = ["--set", "learning_rate=1e-4", "--set", "replay.enabled=true"]
    done = command("train", "job.yaml", "--steps", "1e2", "--actors", 0, *sets, "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    config = RunDirectory(tmp_path / "run").config()
    assert (config["steps"], config["learning_rate"]) == (100, 1e-4)
    assert config["replay"] == {"enabled": True, "capacity": 10_000}


def test_later_layers_win_key_by_key():
    base = {"env_kwargs": {"a": 1, "b": 2}}
    assert merge(base, from_assignment("env_kwargs.b=[3]")) == {"env_kwargs": {"a": 1, "b": [3]}}
    assert base == {"env_kwargs": {"a": 1, "b": 2}}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learning_rat": 0.1}, "learning_rat: there is no such setting; did you mean learning_rate"),
        ({"replay.capacty": 9}, "replay.capacty: .* did you mean replay.capacity"),
        ({"replay": False}, "replay: .* set one of replay.enabled, replay.capacity"),
        ({"actors": 1.5}, "actors: should be a valid integer"),
        ({"actors": True}, "actors: should be a number"),
        ({"gamma": 1.1}, "gamma: should be less than or equal to 1"),
        ({"learning_rate": float("nan")}, "learning_rate: should be a finite number"),
        ({"hidden_sizes": [8, 0]}, "hidden_sizes: should be greater"),
        ({"algo": "ppo"}, "algo: .* choose from dqn, mc"),
        ({"preset": "best"}, "preset: should be 'nature'"),
        ({"warmup_steps": 2000, "replay.capacity": 1000}, "warmup_steps: 2,000 is above replay.capacity"),
        ({"replay.capacity": 20}, "replay.capacity: 20 cannot hold"),
        ({"replay.capacity": 1e13, "steps": 1e13}, "replay.capacity: .* GB"),
        ({"window_steps": 15, "envs_per_actor": 16}, "window_steps: 15 would deadlock"),
        ({"chunk_length": 1e8}, "chunk_length: .* a chunk may have"),
        ({"replay.enabled": False, "samples_per_step": 4}, "samples_per_step: without replay"),
        ({"until_return": 1, "eval.episodes": 0}, "eval.episodes: until_return"),
        ({"redis": "redis://127.0.0.1:1", "actors": 0}, "redis: a lock-step run"),
        ({"device": "cuda:64"}, r"device: cuda:64 needs 65 GPU\(s\), and PyTorch finds \d"),
        ({"env_kwargs": {"colour": 1}}, "env_kwargs: .*colour"),
        ({"wrappers": ["NormalizeObservation"]}, "wrappers: NormalizeObservation .* inside the model"),
        ({"wrappers": [gym.wrappers.NormalizeReward]}, "wrappers: NormalizeReward"),
        ({"wrappers": ["builtins:print"]}, "wrappers: .* subclass of gymnasium.Wrapper"),
        ({"wrappers": [{"ClipReward": {"most": 1}}]}, "wrappers: cannot apply"),
        ({"replay.capacity": 1e12, "steps": 10}, "replay.capacity: .* GB"),
        ({"hidden_sizes": [1e6, 1e6]}, "hidden_sizes: .* do not fit"),
        ({"callback": [print]}, "callback: expected one function"),
        ({"redis": "redis://127.0.0.1:1?foo=1", "actors": 1}, "redis: expected a URL"),
        ({"env": "ALE/Pong-v5", "env_kwargs": {"repeat_action_probability": 25}}, "should be from 0 to 1"),
        ({"env": functools.cache(lambda: gym.make("CartPole-v1"))}, "env: its maker must make a new environment"),
        ({"env": "absent:Thing-v0"}, "env: cannot import 'absent'"),
        ({"env": gym.make("CartPole-v1")}, "env: expected an id, or a class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_refused_before_anything_is_written(train, tmp_path, settings, cause):
    with pytest.raises(qflock.BadInput, match=cause):
        train("CartPole-v1", **settings)
    assert not list(tmp_path.iterdir())


def test_a_config_that_was_stored_before_a_setting_existed_still_repeats_its_run(train):
    assert train(TESTS / "stored/format-1/sarsa/config.yaml", steps=100).summary["steps"] == 100


def test_a_used_directory_is_never_overwritten(train, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(qflock.BadInput, match=r"out: .* never overwritten"):
            train("CartPole-v1", out=out)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "mine")]


def test_a_new_run_on_a_used_redis_sees_only_its_own_data(train, redis_url):
    for factor in (1, 2):
        wrappers = [{"probes:Doubled": {"factor": factor}}]
        run = train("probes:BothFlags-v0", wrappers=wrappers, steps=500, actors=1, redis=redis_url)
        assert [episode.rewards[0] for episode in qflock.episodes(run.directory)] == [factor] * 500
    stored = b"".join(path.read_bytes() for path in run.directory.rglob("*") if path.is_file())
    assert b"127.0.0.1" not in stored


def test_defaults_follow_the_observation_and_never_the_name():
    def defaults(env):
        return job_for(env)[1].settings.model_dump(exclude={"env"})

    assert defaults("CartPole-v1") == defaults("Acrobot-v1") != defaults("ALE/Pong-v5")
    assert defaults("ALE/Pong-v5") == defaults("BreakoutNoFrameskip-v4")


def test_every_setting_is_documented_as_declared():
    rows = dict(re.findall(r"^\| `([\w.]+)` \|.*\| (.*) \|$", (ROOT / "docs/settings.md").read_text(), re.M))
    assert rows == {key: field.description for key, field in FIELDS.items()}, "run `make docs`"
