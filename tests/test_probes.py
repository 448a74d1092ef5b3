"""Known answers through the real pipeline. γ is 0.9 throughout."""

import numpy as np
import pytest

import qflock
from probes import Mask, Spy, Stamp
from qflock.methods.deep.replica import Replica
from support import both_placements, ray_in_full


@pytest.fixture
def learn(train, placement):
    def learn(probe, **settings):
        usual = {"gamma": 0.9, "steps": 12_000, "hidden_sizes": [32], "learning_rate": 3e-3}
        return train(f"probes:{probe}-v0", **usual | placement | settings)

    return learn


@ray_in_full
@pytest.mark.parametrize(
    ("n_step", "chunk_length"),
    [(3, 2), *(pytest.param(*case, marks=pytest.mark.full) for case in [(1, 16), (3, 1), (3, 16), (10, 7)])],
)
def test_a_time_limit_still_bootstraps(learn, n_step, chunk_length):
    policy = learn("Loop", n_step=n_step, chunk_length=chunk_length).policy
    assert policy.q_values(0) == pytest.approx([10, 10], abs=0.05)


@ray_in_full
def test_the_true_final_observation_is_used(learn):
    policy = learn("TwoStates").policy
    assert policy.q_values(0) == pytest.approx([9, 9], abs=0.05)
    assert policy.q_values(1) == pytest.approx([10, 10], abs=0.05)


@ray_in_full
def test_termination_wins_over_truncation(learn):
    assert learn("BothFlags", steps=4000).policy.q_values(0) == pytest.approx([1, 1], abs=0.01)


@ray_in_full
@pytest.mark.parametrize("n_step", [3, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 10))])
def test_values_travel_back_along_a_chain(learn, n_step):
    policy = learn("Chain", n_step=n_step, steps=6000).policy
    values = np.array([policy.q_values(state) for state in np.eye(6)[:5]])
    assert pytest.approx(np.array([[0.6561, 0.729, 0.81, 0.9, 1]] * 2), abs=0.01) == values.T


@ray_in_full
@pytest.mark.parametrize("double", [False, pytest.param(True, marks=pytest.mark.full)])
def test_masks_bind_actions_and_targets(learn, double):
    # Without dueling the forbidden action keeps its first value, 0, which would win any unmasked max.
    run = learn("Mask", n_step=1, steps=6000, dueling=False, double=double, eval={"episodes": 4})
    assert run.policy.q_values(1)[0] > run.policy.q_values(1)[1:].max()
    assert run.policy.q_values(0)[1:] == pytest.approx([-1.9, -1.9], abs=0.02)
    assert run.policy.value(0, Mask.ALLOWED) == pytest.approx(-1.9, abs=0.02)
    assert run.policy.act(0, Mask.ALLOWED) != 0
    assert run.summary["eval_return"] == -2
    assert {action for episode in qflock.episodes(run.directory) for action in episode.actions} == {1, 2}


def check_stack(stack):
    """A stack holds the steps up to its newest, of one episode of one environment, after zeros."""
    name, episode, step, _ = stack[-1]
    assert name
    for age, frame in enumerate(stack[::-1]):
        assert frame[:3] == [name, episode, step - age] if age <= step else frame == [0, 0, 0, 0]


@both_placements
def test_every_sample_is_what_an_actor_saw(learn, monkeypatch):
    samples, sample = [], Replica.transitions

    def watched(replica, arrivals):
        batch, frames = sample(replica, arrivals), replica.frames.numpy().view(np.int64)
        columns = (
            frames[batch.slots],
            batch.actions,
            batch.returns,
            batch.discounts,
            frames[batch.next_slots],
        )
        samples.extend(zip(*(column.tolist() for column in columns), strict=True))
        return batch

    monkeypatch.setattr(Replica, "transitions", watched)
    settings = {"envs_per_actor": 3, "chunk_length": 4, "replay": {"capacity": 61}, "batch_size": 16}
    run = learn("Stamp", steps=3000, frame_stack=3, n_step=3, samples_per_step=4, warmup_steps=40, **settings)

    seen = {}
    for episode in qflock.episodes(run.directory):
        seen[tuple(episode.observations[0][-1][:2])] = episode
    assert len(samples) == run.summary["samples"] == 11_840
    assert len({stack[-1][0] for stack, *_ in samples}) == 3 * run.metrics[0]["actors"]
    spans = set()
    for stack, action, total, discount, next_stack in samples:
        check_stack(stack)
        check_stack(next_stack)
        (name, number, step, _), last = stack[-1], next_stack[-1][2]
        assert next_stack[-1][:2] == [name, number]
        spans.add(last - step)
        rewards = [0.9**k * Stamp.reward(number, step + 1 + k) for k in range(last - step)]
        terminal = last == Stamp.length(number) and Stamp.terminates(number)
        assert abs(total - sum(rewards)) < 1e-5
        assert abs(discount - (0 if terminal else 0.9 ** (last - step))) < 1e-6
        assert next_stack[-(last - step)][3] == action
        if episode := seen.get((name, number)):
            assert episode.observations[step].tolist() == stack
    assert spans == {1, 2, 3}


@ray_in_full
def test_seeds_are_distinct_across_environments_restarts_and_evaluations(learn, placement, tmp_path):
    settings = {"envs_per_actor": 4, "eval": {"episodes": 4, "every_steps": 500}}
    run = learn("Spy", steps=1000, env_kwargs={"folder": str(tmp_path)}, **settings)
    run = qflock.resume(run.directory, steps=2000, quiet=True, **placement)
    qflock.evaluate(run.directory)

    seeds = [row["seed"] for row in Spy.records(tmp_path, "seed")]
    evaluations = sum("eval_return" in row for row in run.metrics) + 3  # and two final scores, and `evaluate`
    assert evaluations > 4
    assert len(set(seeds)) == len(seeds) == 4 * (2 * max(1, placement["actors"]) + evaluations)


@both_placements
def test_epsilon_is_as_configured_and_actions_follow_new_weights(learn, tmp_path):
    def switch(progress):
        if progress.steps >= 12_000:
            (tmp_path / "switch").touch()

    learn(
        "Spy",
        steps=24_000,
        warmup_steps=1000,
        env_kwargs={"folder": str(tmp_path)},
        exploration={"start": 0.3, "end": 0.3},
        replay={"capacity": 2000},
        callback=switch,
    )
    records = sorted(Spy.records(tmp_path, "action"), key=lambda row: row["time"])
    assert len(records) == 24_000
    # An actor that starts late still begins with its share of the warm-up, so go by each environment's age.
    trained = [row for row in records if row["lived"] > 150]
    before, after = (
        [row["action"] for row in trained if not row["switched"]],
        [row["action"] for row in trained[-5000:]],
    )
    assert len(before) > 5000
    assert np.bincount(before) / len(before) == pytest.approx([0.1, 0.8, 0.1], abs=0.02)
    assert np.bincount(after) / len(after) == pytest.approx([0.1, 0.1, 0.8], abs=0.02)


@ray_in_full
@pytest.mark.parametrize(
    "settings",
    [
        {"double": True},
        {"dueling": False, "layer_norm": False, "loss": "squared"},
        {"target_network": {"enabled": False}},
        {"replay": {"enabled": False}, "batch_size": 8},
        {"replay": {"enabled": False}, "target_network": {"enabled": False}, "batch_size": 8},
        {"optimizer": {"kind": "rmsprop", "epsilon": 0.01, "final_rate_share": 0.01, "max_gradient_norm": 1}},
        {"exploration": {"kind": "ladder"}},
        {"precision": "bfloat16"},
    ],
    ids=str,
)
def test_every_variant_finds_the_same_values(learn, settings):
    policy = learn("TwoStates", **settings).policy
    assert [policy.value(0), policy.value(1)] == pytest.approx([9, 10], abs=0.15)
