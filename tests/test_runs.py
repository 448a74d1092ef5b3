"""The run directory, the Python API, evaluation and resuming."""

import copy
import json
import math
import shutil
import sys
from concurrent.futures import Future
from contextlib import closing

import numpy as np
import pytest

import qflock
from qflock.evaluation import Evaluator
from qflock.launch.lockstep import LockStep
from qflock.learner.judge import Judge
from qflock.methods.deep.dqn import DQN
from qflock.methods.deep.network import QNetwork, to_numpy
from qflock.store.directory import RunDirectory
from support import TESTS, both_placements, command, job_for, ray_in_full


def identical(one, other):
    return one.keys() == other.keys() and all(one[name].tobytes() == other[name].tobytes() for name in one)


@pytest.mark.parametrize(
    ("env", "settings"),
    [("CartPole-v1", {"steps": 3000}), ("ALE/Pong-v5", {"steps": 160, "envs_per_actor": 4})],
)
def test_one_seed_gives_identical_weights_in_lock_step(train, env, settings):
    first, again, other = (train(env, seed=seed, **settings).policy.weights for seed in (1, 1, 2))
    assert identical(first, again)
    assert not identical(first, other)


@both_placements
def test_a_run_directory_is_complete(train, placement, tmp_path):
    seen = []
    settings = {"warmup_steps": 500, "samples_per_step": 2.5, "batch_size": 32, "eval": {"episodes": 3}}
    run = train("CartPole-v1", steps=3001, callback=lambda p: seen.append(p.metrics), **settings | placement)
    moved = shutil.move(run.directory, tmp_path / "elsewhere")

    summary = json.loads((moved / "summary.json").read_text())
    assert summary == run.summary
    assert (summary["steps"], summary["updates"], summary["samples"]) == (3001, 195, 195 * 32)
    assert summary["eval_return"] > 0
    assert summary["wall_seconds"] > 0
    assert summary["versions"]["qflock"] == qflock.__version__
    assert seen == run.metrics
    assert [row["steps"] for row in seen] == sorted(row["steps"] for row in seen)
    assert seen[-1]["steps"] == 3001

    episodes = list(qflock.episodes(moved))
    assert len(episodes) == summary["episodes"]
    for episode in episodes:
        assert len(episode.observations) - 1 == len(episode.actions) == len(episode.rewards)
        position, _, angle, _ = episode.observations[-1]
        assert episode.terminated == (abs(position) > 2.4 or abs(angle) > 0.2094)
    assert identical(qflock.load(moved).weights, run.policy.weights)


def test_a_stored_config_repeats_the_run(train):
    run = train("CartPole-v1", steps=1000, seed=4)
    assert identical(train(run.directory / "config.yaml").policy.weights, run.policy.weights)


def test_runs_without_a_name_get_their_own_folders(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {train("probes:Loop-v0", steps=20, out=None).directory for _ in range(3)}
    assert len(folders) == 3
    assert folders == set((tmp_path / "runs").iterdir())


def test_loading_starts_nothing(train, tmp_path):
    run = train("CartPole-v1", steps=100)
    code = f"import qflock, sys; qflock.load({str(run.directory)!r}).act([0, 0, 0, 0]); print(*sys.modules)"
    loaded = command("-c", code, cwd=tmp_path, program=[sys.executable]).stdout.split()
    assert "torch" in loaded
    assert not {"ray", "redis", "grpc", "gymnasium"} & set(loaded)


@ray_in_full
def test_the_snapshot_that_met_the_target_is_the_one_saved(train, placement):
    run = train("probes:Mask-v0", steps=10**7, until_return=-2, eval={"episodes": 3, "every_steps": 1500}, **placement)
    (check,) = [row for row in run.metrics if "eval_return" in row]
    assert (run.summary["status"], run.summary["eval_return"]) == ("reached", -2)
    assert run.summary["policy_steps"] == check["eval_steps"] <= run.summary["steps"] < 10**7
    assert qflock.resume(run.directory).summary == run.summary


def test_training_goes_on_while_a_snapshot_is_evaluated(train, monkeypatch):
    asked, verdict = [], Future()
    monkeypatch.setattr(LockStep, "_play", lambda self, weights, *_: asked.append(weights) or verdict)

    def answer(progress):
        if progress.steps >= 3000 and not verdict.done():
            verdict.set_result([500.0])

    run = train("CartPole-v1", steps=9000, until_return=475, eval={"every_steps": 1000}, callback=answer)
    assert (run.summary["policy_steps"], run.summary["steps"]) == (1024, 3072)
    assert identical(run.policy.weights, asked[0])
    assert identical(asked[1], asked[0])  # The final score is that snapshot's too.


@pytest.mark.parametrize("env", ["probes:Lengths-v0", "PongNoFrameskip-v4"])
def test_a_trial_only_decides_whether_fresh_episodes_follow(env):
    spec, job = job_for(env, until_return=1, max_episode_steps=20, eval={"episodes": 5, "trial_episodes": 2})
    weights = to_numpy(QNetwork(job).tensors())
    with closing(Evaluator(spec, job, 5)) as evaluator:

        def play(goal):
            return evaluator.returns(weights, np.random.default_rng(0), 0.0, goal)

        trial = play(math.inf)
        assert (len(trial), play(max(trial) + 0.5)) == (2, trial)
        assert len(play(max(trial))) == len(play(None)) == 5


def test_every_snapshot_but_the_last_has_a_trial(train, monkeypatch):
    counts, returns = [], Evaluator.returns
    monkeypatch.setattr(Evaluator, "returns", lambda *all: counts.append(len(found := returns(*all))) or found)
    train("probes:Mask-v0", steps=2500, until_return=0, eval={"episodes": 3, "trial_episodes": 1, "every_steps": 1000})
    assert counts == [1, 1, 3, 3]  # The fourth is the final score.


def test_a_missed_target_is_reported(train):
    run = train("probes:Mask-v0", steps=300, until_return=0, eval={"episodes": 2})
    assert run.summary["status"] == "finished"
    assert run.metrics[-1]["eval_steps"] == 300


def test_a_callback_can_read_the_policy_and_stop_the_run(train):
    policies = []

    def callback(progress):
        policies.append(progress.policy)
        if progress.steps >= 2000:
            progress.stop()

    run = train("CartPole-v1", steps=50_000, callback=callback, log_every_steps=512)
    assert (run.summary["status"], run.summary["steps"], len(policies)) == ("stopped", 2048, 4)
    assert identical(policies[-1].weights, run.policy.weights)
    assert not identical(policies[0].weights, run.policy.weights)


def test_evaluation_does_not_favour_short_episodes(train):
    run = train("probes:Lengths-v0", steps=50)
    returns = qflock.evaluate(run.directory, 21, eval={"envs": 32})
    assert len(returns) == 21
    assert 5 <= returns.count(50) <= 16
    assert qflock.evaluate(run.directory, 21, eval={"envs": 4}) != qflock.evaluate(run.directory, 21, seed=1)


def test_evaluation_follows_the_time_limit_that_is_now_in_force(train):
    run = train("probes:Endless-v0", steps=50, max_episode_steps=50)
    assert qflock.evaluate(run, 1, max_episode_steps=12_000) == [12_000]
    assert qflock.evaluate(run, 1, max_episode_steps=None) == [10_000]


def test_an_interrupt_during_the_final_score_keeps_the_winner(train, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Judge, "final_score", interrupt)
        train("probes:Mask-v0", until_return=-2, eval={"episodes": 1}, out=tmp_path)
    before, winner = RunDirectory(tmp_path).summary(), qflock.load(tmp_path).weights
    run = qflock.resume(tmp_path, quiet=True)
    assert (run.summary["status"], run.summary["eval_return"], run.summary["steps"]) == ("reached", -2, before["steps"])
    assert identical(run.policy.weights, winner)
    assert qflock.resume(tmp_path, steps=before["steps"] + 5000, quiet=True).summary["status"] == "finished"


def test_a_copy_never_trains_on_its_twins_steps(train, redis_url, tmp_path):
    def paying(factor):
        return {"wrappers": [{"probes:Doubled": {"factor": factor}}], "redis": redis_url, "quiet": True}

    run = train("probes:BothFlags-v0", steps=512, actors=1, **paying(1))
    twin = shutil.copytree(run, tmp_path / "twin")
    qflock.resume(run, steps=2048, **paying(100))
    qflock.resume(twin, steps=1024, **paying(1))
    assert [episode.rewards[0] for episode in qflock.episodes(twin)] == [1] * 1024


def test_a_run_without_updates_says_so(train, caplog):
    train("CartPole-v1", steps=100, warmup_steps=500)
    assert "dqn made no update" in caplog.text


def test_evaluation_has_a_step_cap(train, caplog):
    run = train("probes:Endless-v0", steps=50, eval={"episodes": 2, "max_episode_steps": 77})
    assert run.summary["eval_return"] == 77
    assert "cut at 77 steps" in caplog.text


@ray_in_full
def test_three_resumes_restore_everything(train, placement, monkeypatch):
    """What the method holds just after each restore is what it held when it was saved."""
    states, save, restore = [], DQN.state, DQN.restore

    def contents(method):
        batch, frames = method.replica.transitions(method.replica.since(0)), method.replica.frames.numpy()
        replay = {"before": frames[batch.slots], "after": frames[batch.next_slots], "returns": batch.returns}
        networks = {"online": method.online, "target": method.target}
        tensors = {f"{name}{i}": p for name, net in networks.items() for i, p in enumerate(net.parameters())}
        tensors |= dict(method.online.named_buffers()) | method._descent.optimizer.tensors()
        numbers = {"numbers": np.array([method.updates, method.samples, copy_draw(method._rng)])}
        return replay | numbers | {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}

    def copy_draw(rng):
        return copy.deepcopy(rng).random()

    def restoring(method, *arguments):
        restore(method, *arguments)
        assert identical(contents(method), states[-1])
        restored.append(method.updates)

    restored = []
    monkeypatch.setattr(DQN, "state", lambda method: states.append(contents(method)) or save(method))
    monkeypatch.setattr(DQN, "restore", restoring)
    settings = {"replay": {"capacity": 1500}, "checkpoint": {"every_steps": 400, "retain_steps": 0}}
    settings |= {"exploration": {"end": 0, "decay_steps": 8000}, "target_network": {"period_updates": 37}}
    run = train(
        "CartPole-v1",
        steps=1000,
        warmup_steps=200,
        samples_per_step=4,
        batch_size=16,
        frame_stack=2,
        **settings | placement,
    )
    for total in (2000, 3000, 4000):
        run = qflock.resume(run.directory, steps=total, quiet=True, **placement)

    assert restored == [200, 450, 700]
    assert (run.summary["steps"], run.summary["updates"]) == (4000, 950)
    assert run.metrics[-1]["epsilon"] == pytest.approx(0.5)
    assert [row["steps"] for row in run.metrics] == sorted({row["steps"] for row in run.metrics})
    assert len(list((run.directory / "checkpoints").iterdir())) == 2
    assert not (run.directory / "experience/000000000000.chunks").exists()


def test_one_checkpoint_has_one_continuation(train, tmp_path):
    run = train("CartPole-v1", steps=1500)
    twin = shutil.copytree(run.directory, tmp_path / "twin")
    one, other = (qflock.resume(folder, steps=3000, quiet=True) for folder in (run.directory, twin))
    assert identical(one.policy.weights, other.policy.weights)
    assert not identical(one.policy.weights, run.policy.weights)


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(train, caplog):
    run = train("CartPole-v1", steps=2048, checkpoint={"every_steps": 1024})
    newest = run.directory / "checkpoints/000000002048.safetensors"
    newest.write_bytes(newest.read_bytes()[:-1] + b"\x07")
    run = qflock.resume(run.directory, steps=1536, quiet=True)
    assert f"{newest} is damaged" in caplog.text
    assert [row["steps"] for row in run.metrics] == list(range(256, 1537, 256))
    assert sum(len(episode.rewards) for episode in qflock.episodes(run.directory)) <= 1536


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 100}, "steps: it is the new total, and the run already has 200"),
        ({"steps": 300, "gamma": 0.5}, "gamma: this run was trained with 0.99"),
        ({"steps": 300, "env": "Acrobot-v1"}, "env: its observation or action space"),
    ],
)
def test_a_resume_that_cannot_work_changes_nothing(train, settings, cause):
    run = train("CartPole-v1", steps=200)
    before = {path: path.read_bytes() for path in run.directory.rglob("*") if path.is_file()}
    with pytest.raises(qflock.BadInput, match=cause):
        qflock.resume(run.directory, **settings)
    assert before == {path: path.read_bytes() for path in run.directory.rglob("*") if path.is_file()}


def test_a_live_run_cannot_be_resumed_but_can_be_read(train, tmp_path):
    def intrude(progress):
        assert qflock.load(tmp_path / "run").act([0, 0, 0, 0]) in (0, 1)
        with pytest.raises(qflock.BadInput, match="being trained by another process"):
            qflock.resume(tmp_path / "run")

    assert train("CartPole-v1", steps=16, out=tmp_path / "run", callback=intrude).metrics


def test_other_folders_and_newer_formats_are_refused(train, tmp_path):
    with pytest.raises(qflock.BadInput, match="not a run directory"):
        qflock.load(tmp_path)
    stamp = RunDirectory(train("CartPole-v1", steps=16).directory).identity_file
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"format_version": 2}))
    with pytest.raises(qflock.BadInput, match=r"format 2.*upgrade"):
        qflock.load(stamp.parent)


@pytest.mark.parametrize("algo", ["dqn", "fitted-q", "lstd", "sarsa"])
def test_a_stored_run_of_format_1_opens_whole(tmp_path, algo):
    folder = shutil.copytree(TESTS / "stored/format-1" / algo, tmp_path / "run")
    assert qflock.load(folder).q_values(1) == pytest.approx([10, 10], abs=0.3)
    episodes = list(qflock.episodes(folder))
    assert {(*episode.observations, *episode.rewards) for episode in episodes} == {(0, 1, 1, 1, 0, 1, 1)}
    assert len(episodes) == 320
    run = qflock.resume(folder, steps=1008, quiet=True)
    assert (run.summary["episodes"], run.summary["eval_return"]) == (336, 2)
    assert run.policy.q_values(1) == pytest.approx([10, 10], abs=0.3)
