"""`qflock report`: its estimates against rliable's, its groups, and its files."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from ruamel.yaml import YAML
from scipy import stats

import qflock
from qflock.envs.atari_scores import SCORES
from qflock.experiments import plots, stored
from qflock.experiments.estimates import estimate, interquartile_mean
from qflock.experiments.grouping import grouped
from qflock.experiments.records import read_all
from qflock.store.directory import RunDirectory
from support import TESTS, command

MODEL = TESTS / "stored/format-1/sarsa"
CONFIG = (MODEL / "config.yaml").read_text()
GAMES = {"pong": "PongNoFrameskip-v4", "breakout": "ALE/Breakout-v5", "seaquest": "SeaquestNoFrameskip-v4"}


def fake(path, score=1.0, status="finished", returns=(0.0, 1.0), atari=False, **settings):
    """The text files of a stored run, with other settings and results."""
    path.mkdir(parents=True)
    lines = [line for line in CONFIG.splitlines() if line.partition(":")[0] not in settings]
    (path / "config.yaml").write_text("\n".join(lines + [f"{k}: {json.dumps(v)}" for k, v in settings.items()]) + "\n")
    identity = json.loads((MODEL / "run.json").read_text())
    (path / "run.json").write_text(json.dumps(identity | {"task": identity["task"] | {"atari": atari}}))
    rows = [{"steps": 100 * n, "wall_seconds": 2.0 * n, "episode_return": value} for n, value in enumerate(returns, 1)]
    (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if status:
        (path / "summary.json").write_text(json.dumps({"status": status, "eval_return": score, **rows[-1]}))
    return path


def sheet(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def report(tmp_path):
    return lambda *folders, **options: qflock.report(*folders or [tmp_path], out=tmp_path / "report", **options)


@pytest.fixture
def rliable(monkeypatch):
    """Its dependency `arch` marks a plotting function with a private decorator of pandas, which pandas 3 changed."""
    with monkeypatch.context() as patch:
        import statsmodels.api  # noqa: F401 (it needs the decorator as it is)

        patch.setattr("pandas.util._decorators.deprecate_kwarg", lambda *_, **__: lambda function: function)
        from rliable import library, metrics

    def estimate(scores):
        np.random.seed(0)
        points, bounds = library.get_interval_estimates(
            {"a": scores}, lambda drawn: np.array([metrics.aggregate_iqm(drawn)]), reps=5000
        )
        return points["a"].item(), *bounds["a"].ravel()

    return estimate


@pytest.mark.parametrize("seeds", [5, *(pytest.param(n, marks=pytest.mark.full) for n in (3, 10))])
def test_the_iqm_across_games_and_its_interval_agree_with_rliable(tmp_path, report, rliable, seeds):
    shares = np.random.default_rng(seeds).lognormal([3, 4, 5], 0.5, (seeds, len(GAMES)))
    for (seed, column), share in np.ndenumerate(shares):
        game, env = list(GAMES.items())[column]
        random, human = SCORES[game]
        fake(tmp_path / f"{game}-{seed}", random + share * (human - random) / 100, atari=True, env=env, seed=seed)
    made, (value, low, high) = report(), rliable(shares)
    (row,) = sheet(made.folder / "atari.csv")
    assert float(row["iqm"]) == pytest.approx(value, rel=1e-12)
    assert [float(row["iqm_low"]), float(row["iqm_high"])] == pytest.approx([low, high], abs=0.04 * (high - low))
    pooled = estimate([shares.ravel()])  # A bootstrap that ignores the games would not pass.
    assert pooled.high - pooled.low > 1.3 * (high - low)
    assert imread(made.folder / "atari.png").std() > 0
    assert any("Too few seeds" in note for note in made.notes) == (seeds < 10)


def test_a_game_with_more_seeds_has_no_more_weight():
    few, many = np.array([1.0, 2, 3, 4]), np.array([10.0, 20, 30, 40])
    assert interquartile_mean([few, np.repeat(many, 3)]) == pytest.approx((3 + 4 + 10 + 20) / 4)


@pytest.mark.parametrize(
    ("seeds", "least", "most"), [(3, 0.76, 0.85), pytest.param(10, 0.90, 0.96, marks=pytest.mark.full)]
)
def test_how_often_an_interval_holds_the_true_value(seeds, least, most):
    """Five games, whose scores are log-normal around different levels."""
    rng, levels = np.random.default_rng(0), np.linspace(-1, 1, 5)[:, None]
    truth = stats.trim_mean(rng.lognormal(levels, 0.5, (5, 400_000)), 0.25, axis=None)
    found = [estimate(rng.lognormal(levels, 0.5, (5, seeds)), resamples=500) for _ in range(1000)]
    print(coverage := np.mean([low <= truth <= high for _, low, high in found]))
    assert least < coverage < most


def test_names_stay_text_and_negative_numbers_stay_numbers(tmp_path, report):
    names = [f"{start}SUM(A1)" for start in "=+-@\t\r"] + ["plain"]
    for seed, name in enumerate(names):
        fake(tmp_path / name, score=-2.5, seed=seed, env=r"=$\nonsense{$", env_kwargs={"a": r"$\frac$" * (seed > 2)})
    made = report()  # Matplotlib raises if it reads those as formulas.
    rows = sheet(made.folder / "runs.csv")
    assert {row["run"] for row in rows} == {f"'{name}" for name in names[:-1]} | {"plain"}
    assert {(row["score"], row["env"]) for row in rows} == {("-2.5", r"'=$\nonsense{$")}
    assert imread(made.folder / "curves-steps.png").std() > 0


def test_runs_are_grouped_by_their_settings_and_only_finished_ones_count(tmp_path, report):
    for seed, score in enumerate([1, 2, 3, 10]):
        fake(tmp_path / f"a/{seed}", score, seed=seed, learning_rate=1e-5)
    fake(tmp_path / "b/0", 7, "reached", learning_rate=0.5)
    fake(tmp_path / "b/failed", 99, "failed", seed=1, learning_rate=0.5)
    fake(tmp_path / "b/killed", status=None, seed=2, learning_rate=0.5)
    fake(tmp_path / "unscored", None, learning_rate=2)
    (fake(tmp_path / "broken") / "summary.json").write_text("{")
    made = report(tmp_path, tmp_path / "a")
    assert [[row[key] for key in ("group", "runs", "finished", "mean", "iqm")] for row in made.groups] == [
        ["learning_rate=1e-05", 4, 4, 4, 2.5],
        ["learning_rate=0.5", 3, 1, 7, 7],
        ["learning_rate=2.0", 1, 1, None, None],
    ]
    assert [row["iqm_low"] is None for row in made.groups] == [False, True, True]
    for said in ("failed (failed)", "killed (unfinished)", "without a score", "from 1 to 4", "broken, which cannot"):
        assert said in made.text


def test_labels_leave_out_the_settings_that_follow_from_others(tmp_path, report):
    for algo, follower in (("sarsa", 1), ("dqn", 2)):
        for gamma in (0.5, 0.9):
            followers = dict.fromkeys(("n_step", "batch_size", "warmup_steps"), follower)
            fake(tmp_path / f"{algo}{gamma}", algo=algo, gamma=gamma, **followers)
    made = report()
    assert [row["group"] for row in made.groups] == [
        f"algo={a}, gamma={g}" for a in ("dqn", "sarsa") for g in (0.5, 0.9)
    ]
    assert "n_step; batch_size; warmup_steps" in made.text


@pytest.mark.parametrize(("by_time", "ends"), [(False, [100, 300]), (True, [2, 6])])
def test_a_curve_is_the_mean_of_the_finished_runs(tmp_path, by_time, ends):
    fake(tmp_path / "long", returns=(0, 2, 4))
    fake(tmp_path / "short", status="reached", returns=(2, 10), seed=1)
    fake(tmp_path / "killed", status=None, returns=(99,), seed=2)
    groups = grouped(read_all([tmp_path], "episode_return")[0], []).groups
    (line,) = plots.learning_curves(groups, "episode_return", by_time).axes[0].lines
    assert line.get_xydata()[[0, -1]].T.tolist() == [ends, [1, 7]]


def test_one_real_run_from_the_command_line_without_torch(tmp_path):
    shutil.copytree(MODEL, tmp_path / "run")
    done = command("-X", "importtime", "-m", "qflock", "report", "run", cwd=tmp_path, program=[sys.executable])
    assert done.returncode == 0, done.stderr[-2000:]
    assert "| sarsa | 1 of 1   | 2 " in done.stdout
    assert "one gives no interval" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"torch", "ray", "numba", "matplotlib"} == {"matplotlib"}
    assert {path.name for path in (tmp_path / "report").iterdir()} == {
        *("runs.csv", "groups.csv", "curves-steps.png", "curves-time.png")
    }


def test_five_hundred_runs_parse_only_what_they_do_not_share(tmp_path, report):
    for number in range(500):
        fake(tmp_path / str(number), number // 5, seed=number % 5, n_step=1 + number // 5)
    stored._entry.cache_clear()
    made = report()
    assert [row["mean"] for row in made.groups] == list(range(100))
    assert 100 < stored._entry.cache_info().misses < 200
    assert "only the 12 groups" in made.text


@pytest.mark.parametrize("edit", ["", "# A note.\n", "---\n"])
def test_the_quick_way_to_read_a_config_gives_what_the_plain_way_does(tmp_path, edit):
    run = RunDirectory(fake(tmp_path / "run"))
    config = run.written_config() | {"env_kwargs": {"a": "on", "b": "x\ny: z\n" * 30, "c": 1e-8}}
    config["features"]["bins"] = config["hidden_sizes"] if edit else 8  # Sharing it makes an alias.
    YAML().dump(config, run.config_file)
    run.config_file.write_text(edit + run.config_file.read_text())
    assert stored.settings_of(run) == stored.flat(config, {}, None)


def test_bad_input_is_named_and_writes_nothing(tmp_path, report):
    with pytest.raises(qflock.BadInput, match="holds no run"):
        report()
    fake(tmp_path / "run")
    with pytest.raises(qflock.BadInput, match="absent is not a folder"):
        report(tmp_path / "run", tmp_path / "absent")
    with pytest.raises(qflock.BadInput, match="no run has recorded 'retrun'"):
        report(metric="retrun")
    assert not (tmp_path / "report").exists()
