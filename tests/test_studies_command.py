"""`qflock study` as a command: its folder, its refusals and its processes. Also the ablation, and the notebook."""

import json
import re
import signal

import ale_py.roms
import gymnasium as gym
import nbclient
import nbformat
import numpy as np
import pytest

import qflock
from qflock.envs.atari_scores import SCORES, human_normalised, published_scores
from qflock.store.directory import RunDirectory
from qflock.studies import STUDIES
from support import ROOT, command, eventually, finish, start, survivors

full = pytest.mark.full
GAMES = [f"{game}NoFrameskip-v4" for game in ("Breakout", "Enduro", "Riverraid", "Seaquest", "SpaceInvaders")]


def results_in(folder):
    return json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)


def test_the_names_are_listed_and_each_is_in_the_gallery(tmp_path):
    names = command("study", "--list", cwd=tmp_path).stdout.split()
    assert names == list(STUDIES)
    gallery = (ROOT / "docs/studies.md").read_text()
    assert [name for name in names if f"qflock study {name}" not in gallery] == []
    shown = set(re.findall(r"\(figures/studies/(.*?)\)", gallery))
    assert shown == {path.name for path in (ROOT / "docs/figures/studies").iterdir()}


def test_the_seed_decides_the_numbers_and_the_workers_do_not(tmp_path):
    done = command("study", "lspi-chain", "--seeds", 2, "--seed", 7, "--workers", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Optimal states" in done.stdout
    assert not survivors(tmp_path)
    document = results_in(tmp_path / "runs/lspi-chain-seed-7")
    assert (document["format_version"], document["seed"], document["plan"]) == (1, 7, {"seeds": 2})
    assert document["versions"]["qflock"] == qflock.__version__

    same, other = (qflock.study("lspi-chain", seeds=2, seed=s, workers=0, out=tmp_path / str(s)) for s in (7, 8))
    assert same.results == document["results"]
    assert not any(run in same.results["sampled"] for run in other.results["sampled"])
    with pytest.raises(qflock.BadInput, match="holds another study"):
        qflock.study("lspi-chain", seeds=2, seed=8, out=same.folder)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("bard", {}, "no study 'bard'; choose from mountain-car"),
        ("baird", {"seed": -1}, "seed: expected a whole number from 0"),
        ("baird", {"seeds": 1.5}, "seeds: expected a whole number from 1"),
        ("baird", {"workers": "many"}, "workers: expected"),
        ("baird", {"steps": 100}, "steps: baird does not take this"),
        ("lambda", {"problems": ["Pong"]}, "problems: expected some of"),
        ("lambda", {"decays": [2]}, "decays: expected up to 7 numbers from 0 to 1"),
        ("lambda", {"decays": 0.5}, "decays: expected"),
        ("lambda", {"problems": ["Cart-pole"], "traces": ["true online"]}, "traces: Cart-pole has only"),
        ("random-walk", {"steps": 10}, "steps: should be at least 1,000"),
        ("dqn-ablation", {"envs": ["CartPole-v1", "CartPol-v1"]}, "CartPol-v1"),
        ("dqn-ablation", {"envs": ["CartPole-v1"] * 2}, "different environment ids"),
        ("dqn-ablation", {"envs": ["Pendulum-v1"]}, "continuous"),
        ("dqn-ablation", {"settings": {"replay": {"enabled": False}}}, "replay.enabled: the study sets this"),
        ("dqn-ablation", {"settings": {"eval.episodes": 0}}, "eval.episodes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, name, options, cause):
    with pytest.raises(qflock.BadInput, match=cause):
        qflock.study(name, out=tmp_path / "study", **options)
    assert not list(tmp_path.iterdir())


def test_a_used_folder_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    done = command("study", "baird", "--out", tmp_path, cwd=tmp_path)
    assert done.returncode == 2
    assert "is in use" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"results.json": "mine"}


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, *(pytest.param(n, marks=full) for n in (signal.SIGINT, signal.SIGTERM))]
)
def test_the_five_games_start_and_no_worker_outlives_the_command(tmp_path, number):
    process = start("study", "dqn-ablation", "--five-games", "--workers", 1, "--out", "five", cwd=tmp_path)
    first = RunDirectory(tmp_path / "five/runs" / GAMES[0] / "both-1")
    try:
        eventually(lambda: any(first.checkpoint_folder.glob("*.safetensors")) or process.poll() is not None)
        assert len(survivors(tmp_path)) == 2
    finally:
        process.send_signal(number)
        done = finish(process)
    assert done.returncode == (-number if number == signal.SIGKILL else 128 + number), done.stderr
    assert "Training 60 of 60 runs" in done.stderr
    assert json.loads((tmp_path / "five/study.json").read_text())["plan"]["envs"] == GAMES
    eventually(lambda: not survivors(tmp_path), 10)


@full
def test_the_five_games_get_human_normalised_scores(tmp_path):
    brief = {"eval": {"episodes": 1, "max_episode_steps": 100}, "envs_per_actor": 2, "warmup_steps": 100}
    results = qflock.study("dqn-ablation", envs=GAMES, seeds=1, steps=400, settings=brief, out=tmp_path).results
    assert [found["random_and_human"][1] for found in results.values()] == [31.8, 309.6, 13513, 20182, 1652]
    for cell in results[GAMES[0]]["cells"].values():
        assert cell["human_normalised"] == pytest.approx([100 * (cell["scores"][0] - 1.7) / 30.1])


def test_the_ablation_switches_both_parts_and_a_rerun_trains_only_what_is_missing(tmp_path):
    options = {"envs": ["CartPole-v1"], "seeds": 1, "steps": 6000, "workers": 0, "out": tmp_path, "quiet": True}
    found = qflock.study("dqn-ablation", **options).results["CartPole-v1"]
    runs = {path.name: RunDirectory(path) for path in (tmp_path / "runs/CartPole-v1").iterdir()}
    switches = {
        name: [run.config()[key]["enabled"] for key in ("replay", "target_network")] for name, run in runs.items()
    }
    assert switches == {
        "both-1": [True, True],
        "replay-only-1": [True, False],
        "target-network-only-1": [False, True],
        "neither-1": [False, False],
    }
    both, neither = found["cells"]["both"], found["cells"]["neither"]
    assert both["scores"] == [runs["both-1"].summary()["eval_return"]]
    assert both["scores"][0] > max(80, neither["scores"][0])
    assert (found["random_and_human"], both["human_normalised"]) == (None, None)

    runs["neither-1"].summary_file.unlink()  # As if it had been killed while it was scored.
    finished = runs["both-1"].summary_file.stat().st_mtime_ns
    assert qflock.study("dqn-ablation", **options).results["CartPole-v1"]["cells"]["both"] == both
    assert runs["both-1"].summary_file.stat().st_mtime_ns == finished
    assert runs["neither-1"].summary()["steps"] == 6000


def test_the_published_atari_scores():
    assert len(SCORES) == 49
    assert set(SCORES) <= set(ale_py.roms.get_all_rom_ids())
    assert published_scores(gym.spec("Pendulum-v1")) is published_scores(gym.spec("ALE/Pitfall-v5")) is None
    # The paper gives DQN's score both ways.
    for env, raw, share in (("ALE/Pong-v5", 18.9, 132.0), (GAMES[0], 401.2, 1327.2), (GAMES[3], 5286, 25.9)):
        assert human_normalised(raw, *published_scores(gym.spec(env))) == pytest.approx(share, abs=0.05)


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/random_walk_to_lspi.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("print([*errors.values(), optimal_states])"))
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    *errors, optimal_states = json.loads(notebook.cells[-1].outputs[0].text)
    assert np.array(errors) == pytest.approx([0.054, 0.117, 0.060], abs=0.03)
    assert optimal_states >= 46
    assert (
        sum("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])) == 3
    )
