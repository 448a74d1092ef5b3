"""Each study's numbers, against published and independently computed answers. Most run at a small size."""

import json

import numpy as np
import pytest

import qflock
from qflock.studies import convergence, grid_world, lambdas, verdicts
from qflock.studies.crowd import Crowd
from qflock.studies.exact import evenly, solve_exactly
from qflock.studies.rig import rigged, rms
from qflock.studies.trials import LINEAR, OFF, TRIALS
from qflock.studies.tuning import tuned

full = pytest.mark.full
two_seeds = pytest.mark.parametrize("seed", [0, 1])


@pytest.fixture
def study(tmp_path):
    """Runs a study, by default in this process, and reads its results back from the file."""

    def study(name, workers=0, **sizes):
        outcome = qflock.study(name, out=tmp_path / name, workers=workers, quiet=True, **sizes)
        assert outcome.figures
        assert all(path.read_bytes().startswith(b"\x89PNG") for path in outcome.figures)
        assert outcome.summary.count("\n| ") >= 2
        return json.loads((tmp_path / name / "results.json").read_text())["results"]

    return study


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "qflock/PuddleWorld-v0", "algo": "sarsa", "episodes": 5},
        {"env": "qflock/RandomWalk19-v0", "algo": "replay-td", "steps": 3000, "envs_per_actor": 3},
        {"env": "qflock/Chain50-v0", "algo": "lspi", "steps": 3000, "round_steps": 1000},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_rig_learns_exactly_what_the_pipeline_does(train, settings):
    with rigged(settings, {"seed": 3}) as rig:
        rig.learn()
    assert rig.method.weights()["w"].any()
    assert np.array_equal(rig.method.weights()["w"], train(None, seed=3, **settings).policy.weights)


@pytest.mark.parametrize("problem", ["Puddle world", "Cart-pole"])
def test_the_runs_of_a_crowd_share_no_weights(problem):
    crowd = Crowd(3)
    with rigged(crowd.settings(lambdas.PROBLEMS[problem].settings | {"steps": 500}), {"algo": "sarsa"}) as rig:
        lanes = zip(*(chunk.lanes() for chunk in rig.collect()), strict=True)
        seen = [np.concatenate([rows.observations for rows in lane]) for lane in lanes]
        touched = [set(rig.method.q.basis.points(rows).indices.ravel()) for rows in seen]
    assert len(set.union(*touched)) == sum(map(len, touched)) > 30


def test_tuning_walks_to_the_best_step_size_and_past_failures():
    def costs(rate):
        if rate > 1.2:
            raise qflock.RunFailed
        return np.array([abs(np.log(rate))])

    rates, found, best = tuned(costs, 1.5**-5)
    assert rates[best] == pytest.approx(1)
    assert (len(rates), found[-1]) == (9, None)
    assert tuned(costs, 100).best is None


@full
@pytest.mark.parametrize("sizes", [{"seeds": 1, "chunk_length": 16}, {"workers": 2, "seed": 1}])
def test_mountain_car(study, sizes):
    agents = study("mountain-car", **sizes)["agents"]
    for name, last, bound in (("Tiles, λ = 0", 100, 130), ("Tiles, λ = 0.9", 100, 120), ("RBFs, λ = 0.9", 20, 170)):
        lengths = np.array(agents[name]["lengths"])
        assert lengths.shape == (sizes.get("seeds", 10), 5 * last)
        assert lengths[:, -last:].mean() < bound
        assert lengths[:, 0].mean() > 500
    early, *_, final = (np.array(costs) for costs in agents["Tiles, λ = 0"]["surfaces"].values())
    assert 0 < early.max() < 15
    assert 90 < final[20, 16] < 150  # at rest in the valley
    assert final[-5, -1] < 10  # speeding through the goal


def costs_of(traces, trace):
    return [entry["cost"] for entry in traces[trace]]


def test_lambda_on_the_19_state_walk(study):
    walk = study("lambda", problems=["Random walk"])["Random walk"]
    assert costs_of(walk, "accumulating") == pytest.approx([0.347, 0.276, 0.266, 0.295, 0.340, 0.496], abs=0.03)
    assert costs_of(walk, "replacing") == pytest.approx([0.347, 0.276, 0.251, 0.259, 0.277, 0.368], abs=0.03)
    assert costs_of(walk, "true online") == pytest.approx([0.347, 0.276, 0.257, 0.280, 0.320, 0.482], abs=0.03)


@full
def test_lambda_in_the_puddle_world(study):
    puddle = study("lambda", problems=["Puddle world"], traces=["replacing"], decays=[0, 0.9])["Puddle world"]
    plain, traced = costs_of(puddle, "replacing")
    assert [plain, traced] == pytest.approx([117, 88], rel=0.2)
    assert traced < plain


@full
def test_lambda_in_control(study):
    expected = {
        "Mountain Car": [232, 211, 196, 187, 180],
        "Puddle world": [117, 100, 88, 88, 96],
        "Cart-pole": [103, 77, 67, 63, 72],
    }
    results = study("lambda", workers=2, problems=list(expected), traces=["replacing"])
    for name, known in expected.items():
        *bootstrapping, monte_carlo = costs_of(results[name], "replacing")
        assert bootstrapping == pytest.approx(known, rel=0.2)
        assert min(bootstrapping[2:]) < min(bootstrapping[0], monte_carlo)
        assert all(0 < entry["best"] < len(entry["rates"]) - 1 >= 4 for entry in results[name]["replacing"])


@full
@two_seeds
def test_baird(study, seed):
    results = study("baird", seeds=3, seed=seed)
    for name, (weights, errors) in {
        "TD(0)": ((114.43372, 6.85003, 335.00121), (581.355,)),
        "TDC": ((2.13531, 6.62805, -2.33796), (1.93546, 0.007379)),
        "GTD2": ((2.13525, 6.62811, -2.33803), (1.93528, 0.007378)),
        "Emphatic TD": ((22 / 13, 88 / 13, -44 / 13), (0,)),
    }.items():
        swept = results[name]["expected"]
        assert swept["weights"][1000] == pytest.approx([weights[0]] * 6 + list(weights[1:]), abs=1e-5)
        found = swept["value_error"][1000], swept["projected_error"][1000]
        assert found[: len(errors)] == pytest.approx(errors, rel=1e-4, abs=1e-6)

    def sampled(name, key):
        return np.array(results[name]["sampled"][key], float)

    assert (sampled("TD(0)", "value_error")[:, np.array(results["prediction_steps"]) <= 1000].max(1) > 100).all()
    assert (np.nanmax(sampled("Emphatic TD", "value_error"), 1) > 1e4).all()
    for name in ("GTD2", "TDC"):
        assert (sampled(name, "projected_error")[:, -1] < 0.1).all()
        assert sampled(name, "value_error")[:, -1] == pytest.approx([1.93] * 3, abs=0.15)
    assert all(run[-1] > 1e4 for run in results["Q-learning"]["largest_weight"])
    assert all(run[-1] < 10 for run in results["Greedy-GQ"]["largest_weight"])


MARKS = {
    "On-policy": {
        "MC": "✓ ✓ ✓",
        "TD(0)": "✓ ✓ ✗",
        "TD(λ)": "✓ ✓ ✗",
        "Gradient TD": "✓ ✓ ✓",
        "LSMC": "✓ ✓ –",
        "LSTD": "✓ ✓ –",
    },
    "Off-policy": {
        "MC": "✓ ✓ ✓",
        "TD(0)": "✓ ✗ ✗",
        "TD(λ)": "✓ ✗ ✗",
        "Gradient TD": "✓ ✓ ✓",
        "LSMC": "✓ ✓ –",
        "LSTD": "✓ ✗ –",
    },
    "Control": {
        "MC control": "✓ (✓) (✓)",
        "Sarsa": "✓ (✓) ✗",
        "Q-learning": "✓ ✗ ✗",
        "Gradient Q-learning": "✓ (✓) (✓)",
        "LSPI": "✓ (✓) –",
    },
}


@pytest.mark.parametrize(
    "sizes", [{"seeds": 1, "models": ["Linear"]}, pytest.param({"workers": 2, "seed": 1}, marks=full)]
)
def test_convergence(study, sizes):
    results, columns = study("convergence", **sizes), slice(1, 2) if "models" in sizes else slice(3)
    for setting, rows in MARKS.items():
        found = {row: [cell["mark"] for cell in cells.values()] for row, cells in results[setting].items()}
        assert found == {row: marks.split()[columns] for row, marks in rows.items()}
    lstd, td = (results["Off-policy"][row]["Linear"] for row in ("LSTD", "TD(0)"))
    assert (lstd["problems"], lstd["remark"]) == (["Kolter's pair"], "taught as ✓")
    assert (td["problems"], td["remark"]) == (["w → 2w", "Baird's star"], "")
    assert results["Off-policy"]["Gradient TD"]["Linear"]["caveats"] == ["did not move: Kolter's pair"]
    assert results["Off-policy"]["MC"]["Linear"]["caveats"][-1] == "not tried: Baird's star, Kolter's pair"


def test_a_cell_follows_its_worst_run_and_not_what_is_taught():
    runs = [{"verdict": "converges", "problem": "easy"}, {"verdict": "chatters", "problem": "hard"}]
    cell = convergence.decide(runs, "✗")
    assert (cell["mark"], cell["problems"], cell["remark"]) == ("(✓)", ["hard"], "taught as ✗; no counterexample known")
    assert convergence.decide([{"verdict": "idle", "problem": "easy"}], "✓")["mark"] == "?"


TIME = np.linspace(0, 1, 200)


@pytest.mark.parametrize(
    ("second", "acts", "must_arrive", "verdict"),
    [
        (np.exp(-9 * TIME), False, True, "converges"),
        (1 - TIME / 2, False, False, "improving"),
        (1 - TIME / 1000, False, False, "idle"),
        (1 + 0 * TIME, True, False, "idle"),
        (1 - TIME / 2, False, True, "undecided"),
        (1 + TIME, False, False, "undecided"),
        (np.cos(8 * np.pi * TIME) * (1 + TIME / 9), False, False, "undecided"),
        (np.exp(3 * TIME), False, False, "diverges"),
        (np.where(TIME, np.sin(200 * TIME) / 100, 1), False, False, "converges"),
        (np.where(TIME, np.sin(200 * TIME) / 100, 1), True, False, "chatters"),
    ],
)
def test_verdicts_on_made_up_runs(second, acts, must_arrive, verdict):
    """One state with two values, of which the first stays at 0."""
    values = np.stack([0 * TIME, second], 1)[:, None]
    assert verdicts.assess(values, np.array([[0, 1e-3]]), 10, acts, must_arrive)["verdict"] == verdict


def test_lstd_has_no_answer_on_kolters_pair_and_a_good_one_on_policy():
    (kolter,) = (trial.settings for trial in TRIALS[OFF, LINEAR] if trial.problem == "Kolter's pair")
    with rigged(kolter, {"algo": "lstd"}) as rig:
        solve_exactly(rig)
        assert abs(rig.method.totals.a.item()) < 1e-8 < 1e-3 < rig.method.totals.b.item()
    with rigged(kolter, {"algo": "lstd", "behaviour": None}) as rig:
        solve_exactly(rig, evenly(rig))
        assert rig.error() < 0.02


@full
@two_seeds
def test_random_walk(study, seed):
    results = study("random-walk", seed=seed, seeds=2, steps=100_000, passes=40)
    assert np.array(results["true_values"])[[0, 249]] == pytest.approx([-0.9219605, -0.4727017], abs=1e-7)
    assert results["limits"] == pytest.approx({"Best fit": 0.05438, "TD(0) fixed point": 0.11674}, abs=1e-5)
    errors = {name: np.mean(found["errors"], 0) for name, found in results["methods"].items()}
    for names, limit in (
        (("MC", "LSMC"), 0.05438),
        (("TD(0.8)", "LSTD(0.8)"), 0.06001),
        (("TD(0)", "LSTD(0)"), 0.11674),
    ):
        assert [errors[name][-1] for name in names] == pytest.approx([limit] * 2, abs=0.025)
    assert errors["Replay TD(0)"][-1] == pytest.approx(0.11674, abs=0.025)
    assert errors["LSTD(0)"][0] < errors["TD(0)"][0]
    for gaps in results["replay_gaps"].values():
        first, *_, last = np.mean(gaps, 0)
        assert last < min(first / 4, 0.03)


@full
@two_seeds
def test_lspi_chain(study, caplog, seed):
    results = study("lspi-chain", seed=seed)
    runs = results["sampled"]
    best = np.max(runs[0]["optimal_values"], 1)
    assert best[[0, 9, 24]] == pytest.approx([1.533288, 4.800190, 0.710313], abs=1e-6)
    assert len(runs) == 20
    assert sum(run["ending"] == "converges" for run in runs) >= 17
    assert np.median([len(run["iterations"]) for run in runs]) <= 7
    assert np.median([run["iterations"][-1]["optimal_states"] for run in runs]) >= 48
    assert np.median([run["iterations"][-1]["value_ratio"] for run in runs]) >= 0.99

    exact = results["exact"]["0.9"]
    assert (len(exact["iterations"]), exact["ending"]) == (5, "converges")
    assert np.max(exact["iterations"][-1]["true"], 1) == pytest.approx(best, abs=1e-3)
    assert results["exact"]["0.95"]["ending"] == "cycles"
    assert "lspi: the policy cycles" in caplog.text


def test_batch_least_squares_on_the_grid_with_its_default_solver(train):
    settings = {"features": {"kind": "polynomial", "degree": [3, 2]}, "offline": True, "samples_per_step": 1e6 / 27_617}
    assert (
        0.131
        < train("qflock/GridWorld-v0", algo="batch-ls", steps=27_617, **settings).metrics[-1]["value_error"]
        < 0.73
    )


@full
def test_grid_world_over_its_seeds(study):
    """One run's error varies too much for these ranges to hold every time."""
    results = study("grid-world", seed=1, workers=2)
    errors = {
        name: np.mean(
            [rms(np.subtract(run["Polynomial"][name]["values"], results["true_values"])) for run in results["solved"]]
        )
        for name in ("LSTD", "average", "blend", "add")
    }
    assert 0.17 < errors["LSTD"] < 0.48
    assert 0.31 < errors["average"] < 0.73 < errors["blend"] < 100 < errors["add"]


def test_grid_world(study):
    results = study("grid-world", seeds=1)
    truth = np.array(results["true_values"])
    assert truth[-1] == pytest.approx(5.841205, abs=1e-6)
    assert rms(truth) == pytest.approx(1.47, abs=0.005)
    assert rms(results["best_fit"]["Polynomial"] - truth) == pytest.approx(0.131, abs=5e-4)

    fits = {name: np.array(fit["values"]) for name, fit in results["solved"][0]["Polynomial"].items()}
    assert 0.131 < rms(fits["LSTD"] - truth) < 0.48
    assert 0.131 < rms(fits["average"] - truth) < 0.73 < rms(fits["blend"] - truth)
    assert rms(fits["add"] - truth) > 100
    assert np.corrcoef(fits["add"], truth)[0, 1] > 0.8  # Only its scale is wrong.
    assert rms(results["solved"][0]["RBF"]["LSTD"]["values"] - truth) < 0.5
    for methods in results["stepped"].values():
        for found in methods.values():
            late = np.mean(found["errors"][0][-18:])  # of 54 looks
            assert late < 0.8
            assert f" {late:.3g} (" in grid_world.summarise(results)
