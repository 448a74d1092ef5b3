"""`qflock sweep`, on a real Ray."""

import json
import shutil
import signal

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qflock
from qflock.experiments.grid import folder_name
from qflock.experiments.planning import Request, placed, plan
from qflock.store.directory import RunDirectory
from support import command, eventually, finish, start, survivors

full = pytest.mark.full
WORLD = "qflock/GridWorld-v0"
TINY = {"algo": "sarsa", "steps": 200, "eval": {"episodes": 1, "max_episode_steps": 20}}
MINE = '''
import os, pathlib, time
import gymnasium as gym

class Tally(gym.Env):
    """Adds a byte to a file at each step. The one named `slow` stops at its 150th for as long as `hold` exists."""
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, name):
        self.name, self.steps = name, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.name == "raises":
            raise OSError("the rig is on fire")
        if self.name == "crashes":
            os.kill(os.getpid(), 9)
        while (self.name, self.steps) == ("slow", 150) and os.path.exists("hold"):
            pathlib.Path("held").touch()
            time.sleep(0.05)
        with open(self.name + ".tally", "a") as file:
            file.write(".")
        return 1, float(action), True, False, {}
'''


def tallied(folder, names):
    """The arguments of a sweep over an environment in the working directory."""
    (folder / "mine.py").write_text(MINE)
    (folder / "job.yaml").write_text(
        "env: mine:Tally\nalgo: sarsa\nsteps: 200\nenvs_per_actor: 1\nchunk_length: 10\n"
        f"eval.episodes: 0\ncheckpoint.every_steps: 100\ngrid:\n  env_kwargs.name: {names}\n"
    )
    return ["sweep", "job.yaml", "--workers", 1, "--out", "out"]


def tallies(folder):
    return {path.stem: path.stat().st_size for path in folder.glob("*.tally")}


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("[!.]*") if path.is_file()}


def trials(folder, grid, seeds=1, target=WORLD, **settings):
    return placed(plan(Request.read(target, grid, seeds, TINY | settings), folder), folder)


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=full)])
def test_a_sweep_killed_halfway_finishes_on_a_rerun_without_repeating_a_run(tmp_path, number):
    arguments, hold = tallied(tmp_path, ["first", "slow", "last"]), tmp_path / "hold"
    hold.touch()
    process = start(*arguments, cwd=tmp_path)
    try:
        eventually(lambda: (tmp_path / "held").exists() or process.poll() is not None)
        assert len(survivors(tmp_path)) > 2, finish(process).stderr
        with pytest.raises(qflock.BadInput, match="another process"):
            qflock.sweep(WORLD, out=tmp_path / "out", **TINY)
    finally:
        process.send_signal(number)
        done = finish(process)
    assert done.returncode == (-number if number == signal.SIGKILL else 128 + number), done.stderr
    eventually(lambda: not survivors(tmp_path), 20)
    assert tallies(tmp_path) == {"first": 200, "slow": 149}
    first = contents(tmp_path / "out/env_kwargs.name=first")

    hold.unlink()
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, "Trained 2 of 3 runs" in done.stdout) == (0, True), done.stderr
    assert tallies(tmp_path) == {"first": 200, "slow": 149 + 100, "last": 200}  # It went on from step 100.
    assert contents(tmp_path / "out/env_kwargs.name=first") == first != {}
    assert [RunDirectory(run).summary()["steps"] for run in tmp_path.glob("out/*/seed-0")] == [200] * 3
    assert not survivors(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("raises", "the rig is on fire"), pytest.param("crashes", "its process died", marks=full)]
)
def test_a_run_that_fails_is_named_and_stops_no_other(tmp_path, name, cause):
    done = command(*tallied(tmp_path, [name, "sound"]), cwd=tmp_path)
    heading, line = done.stderr.partition("qflock: ")[2].splitlines()
    assert (done.returncode, "1 of 2 runs failed" in heading) == (1, True)
    assert f"env_kwargs.name={name}/seed-0" in line
    assert cause in line
    assert RunDirectory(tmp_path / "out/env_kwargs.name=sound/seed-0").summary()["status"] == "finished"


@full
def test_a_wider_sweep_adds_only_the_new_runs_and_each_is_what_train_gives(tmp_path, train):
    gym.register("OnlyHere-v0", "probes:TwoStates")
    options = {"out": tmp_path / "out", "workers": 2, "quiet": True, **TINY}
    first = qflock.sweep("OnlyHere-v0", grid={"gamma": [0.5]}, **options)
    before = contents(first.runs[0])
    wider = qflock.sweep("OnlyHere-v0", grid={"gamma": [0.5, 0.9]}, seeds=2, **options)
    assert (len(wider.runs), set(wider.runs) - set(wider.trained)) == (4, set(first.runs))
    assert contents(first.runs[0]) == before
    alone = train("OnlyHere-v0", gamma=0.9, seed=1, **TINY)
    assert np.array_equal(qflock.load(wider.folder / "gamma=0.9/seed-1").weights, alone.policy.weights)
    assert [(row["group"], row["finished"]) for row in qflock.report(wider, out=tmp_path / "report").groups] == [
        ("gamma=0.5", 2),
        ("gamma=0.9", 2),
    ]


@full
def test_dqn_on_two_games_gets_a_human_normalised_report(tmp_path):
    brief = {"eval": {"episodes": 1, "max_episode_steps": 50}, "envs_per_actor": 2, "warmup_steps": 100, "steps": 200}
    grid = {"env": ["PongNoFrameskip-v4", "ALE/Breakout-v5"], "replay.capacity": [1000]}
    done = qflock.sweep(grid=grid, workers=1, out=tmp_path / "out", **brief)
    assert qflock.sweep(grid=grid, out=tmp_path / "out", **brief).trained == []
    assert [row["games"] for row in qflock.report(done, out=tmp_path / "report").atari] == [2]


def test_a_stored_run_is_reused_only_for_the_very_same_settings(tmp_path):
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1, "keys": []}))
    (stored,) = trials(tmp_path, {"gamma": [0.5]})
    stored()
    before = contents(stored.run.path)
    assert qflock.sweep(WORLD, grid={"gamma": [0.5]}, out=tmp_path, **TINY)[1:] == ([stored.run.path], [])

    wider = trials(tmp_path, {"chunk_length": [stored.settings["chunk_length"], 7], "gamma": [0.5]}, seeds=2)
    assert [trial.run.path == stored.run.path for trial in wider] == [True, False, False, False]
    for change, cause in (({"steps": 300}, "steps=200.* not steps=300"), ({"learning_rate": 0.01}, "learning_rate")):
        with pytest.raises(qflock.BadInput, match=f"was trained with {cause}"):
            qflock.sweep(WORLD, grid={"gamma": [0.5]}, out=tmp_path, **TINY | change)
    assert contents(stored.run.path) == before


def test_a_given_policy_that_has_been_trained_again_is_another_setting(tmp_path, train):
    teacher, options = tmp_path / "teacher", {"algo": "td", "policy": str(tmp_path / "teacher")}
    train("probes:TwoStates-v0", algo="sarsa", steps=100, out=teacher)
    trials(tmp_path / "out", {}, target="probes:TwoStates-v0", **options)[0]()
    assert trials(tmp_path / "out", {}, target="probes:TwoStates-v0", **options)[0].run.summary()
    shutil.rmtree(teacher)
    train("probes:TwoStates-v0", algo="sarsa", steps=300, out=teacher)
    with pytest.raises(qflock.BadInput, match="was trained with policy="):
        trials(tmp_path / "out", {}, target="probes:TwoStates-v0", **options)


def test_what_is_given_beside_a_file_wins_over_its_grid(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text(f"env: {WORLD}\nseeds: 2\nseed: 5\ngrid:\n  gamma: [0.1, 0.2]\n  exploration: {{end: [0, 0.5]}}\n")
    found = trials(tmp_path / "out", {"gamma": [0.3]}, None, file)
    assert [str(trial.run.path.relative_to(tmp_path / "out")) for trial in found] == [
        f"exploration.end={end},gamma=0.3/seed-{seed}" for seed in (5, 6) for end in (0, 0.5)
    ]
    assert [trial.settings["gamma"] for trial in trials(tmp_path / "out", {}, 1, file, gamma=0.7)] == [0.7, 0.7]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": {"gamma": [0.9, 2]}}, "(?s)gamma: should be less.*in the cell gamma=2"),
        ({"grid": {"env": [WORLD, "Pendulum-v1"]}}, "continuous"),
        ({"grid": {"gama": [0.9]}}, "did you mean gamma"),
        ({"grid": {"gamma": 0.9}}, "gamma needs a list"),
        ({"grid": {"gamma": []}}, "gamma needs a list"),
        ({"grid": ["gamma"]}, "grid: expected"),
        ({"grid": {"gamma": [1, 1.0]}}, "the same settings"),
        ({"grid": {"gamma": [0.9]}, "gamma": 0.5}, "cannot also be set"),
        ({"grid": {"seed": [1, 2]}, "seeds": 2}, "lists the seeds itself"),
        ({"grid": {f"env_kwargs.{key}": range(10**12) for key in "abcdef"}}, "more than 5,000 runs"),
        ({"grid": {"redis": ["redis://:secret@localhost"]}}, "cannot be varied"),
        ({"seeds": 10**12}, "more than 5,000 runs"),
        ({"seeds": 0}, "seeds: expected"),
        ({"workers": 0}, "workers: expected"),
        ({"actors": 2}, "set actors=0"),
        ({"wrappers": [lambda env: env]}, "wrappers: a live Python object"),
        ({"ray_address": "ray://a"}, "HOST:PORT"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(qflock.BadInput, match=cause):
        qflock.sweep(WORLD, out=tmp_path / "out", **TINY | options)
    assert not list(tmp_path.iterdir())


def test_a_used_folder_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = command("sweep", WORLD, "--algo", "sarsa", "--grid", "gamma=[0.5,0.9]", "--out", tmp_path, cwd=tmp_path)
    assert (done.returncode, "is in use" in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


AWKWARD = ["../up", "/", "a/b", "a_b", "a b", "1", 1, "true", True, "null", None, "", "é" * 300, "x" * 300, "x" * 301]


@given(st.lists(st.text() | st.integers() | st.lists(st.integers()), unique_by=repr))
def test_any_values_get_folder_names_of_their_own(values):
    values = {repr(value): value for value in [*values, *AWKWARD]}.values()
    names = {folder_name({"env_kwargs.name": value}) for value in values}
    assert len(names) == len(values)
    assert all(name.isascii() and name.isprintable() and "/" not in name and len(name) < 255 for name in names)
