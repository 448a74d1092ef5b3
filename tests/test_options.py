"""Every option of DQN on the probes and through a resume; noise; and the presets."""

import shutil
from contextlib import closing

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

import qflock
from options import OPTIONS, PARTS, PROBES, check_probe
from probes import Guess
from qflock.actor.actor import Actor
from qflock.methods.deep.network import QNetwork, to_numpy
from qflock.methods.deep.noise import NoisyLinear, add_noise, draw_noise
from qflock.methods.deep.presets import by_preset
from support import fed, job_for

full = pytest.mark.full
PONG = "PongNoFrameskip-v4"


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("probe", [p if p == "TwoStates" else pytest.param(p, marks=full) for p in PROBES])
def test_every_option_passes_the_probes(train, probe, option):
    check_probe(train, probe, option)


def test_the_impala_torso_learns_from_images_and_resumes(train):
    images = np.zeros((2, 36, 36), np.uint8)
    images[0, :9], images[1, -9:] = 255, 255
    kwargs = {"observation_space": Box(0, 255, (36, 36), np.uint8), "action_space": Discrete(2)}
    kwargs["pairs"] = [(images[0], 0), (images[1], 1)]
    settings = {"network": "impala", "network_kwargs": {"stages": [4, 4]}, "hidden_sizes": [16], "batch_size": 8}
    settings |= {"samples_per_step": 1, "learning_rate": 5e-3, "warmup_steps": 100, "exploration.end": 1}
    run = train(Guess, env_kwargs=kwargs, steps=600, precision="float32", learner_threads=1, **settings)
    policy = qflock.resume(run.directory, steps=1000, env_kwargs=kwargs, quiet=True).policy
    assert policy.batch_q_values(images) == pytest.approx(np.eye(2), abs=0.1)


def test_the_impala_torso_is_the_papers():
    network = QNetwork(job_for(PONG, network="impala", hidden_sizes=[256])[1])
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    assert [layer.out_channels for layer in convolutions] == [16] * 5 + [32] * 10
    assert {layer.kernel_size for layer in convolutions} == {(3, 3)}
    assert network.body.dense[0].weight.shape == (256, 32 * 11 * 11)


EVERYTHING = {"preset": "rainbow", "munchausen": True, "target_network.tau": 0.1}
RESUMED = OPTIONS | {"everything": EVERYTHING, "own parts": PARTS | {"network_kwargs": {"dropout": 0.5}}}


@pytest.mark.parametrize("option", RESUMED)
def test_a_restored_learner_goes_on_as_if_it_had_never_stopped(option):
    """Three times, before and after replay wraps."""
    settings = {"replay": {"capacity": 150}, "frame_stack": 2} | RESUMED[option]
    steady, chunks = fed(320, "probes:Wander-v0", **settings)
    broken, _ = fed(0, "probes:Wander-v0", **settings)
    for index, (chunk, total) in enumerate(chunks):
        if index in (6, 13, 17):
            state, (broken, _) = broken.state(), fed(0, "probes:Wander-v0", **settings)
            broken.restore(state, [chunk for chunk, _ in chunks[max(0, index - 10) : index]])
        steady.learn(chunk, total)
        broken.learn(chunk, total)
    assert steady.updates == 64
    np.testing.assert_equal(broken.state().arrays, steady.state().arrays)
    if steady.priorities:
        assert len(set(broken.state().arrays["priorities.rows"])) > 50


@pytest.mark.parametrize("option", [o if o == "everything" else pytest.param(o, marks=full) for o in RESUMED])
def test_one_checkpoint_has_one_continuation(train, tmp_path, option):
    settings = {"replay": {"capacity": 300}, "warmup_steps": 100, "batch_size": 16, "samples_per_step": 1}
    run = train("probes:Wander-v0", steps=600, **settings | RESUMED[option])
    folders = (shutil.copytree(run.directory, tmp_path / name) for name in "ab")
    one, other = (qflock.resume(folder, steps=1000, quiet=True) for folder in folders)
    assert one.summary["updates"] == 56
    np.testing.assert_equal(one.policy.weights, other.policy.weights)
    assert not np.array_equal(one.policy.weights["head.weight"], run.policy.weights["head.weight"])


def test_a_noisy_layer_has_factorised_noise():
    plain, inputs = nn.Linear(4, 3), np.linspace(-1, 2, 8, dtype=np.float32).reshape(2, 4)
    layer = NoisyLinear(plain)
    assert torch.equal(layer(torch.tensor(inputs)), plain(torch.tensor(inputs)))
    layer.shake(torch.tensor(draw_noise(np.random.default_rng(0), 7)))
    normal = np.random.default_rng(0).standard_normal(7, np.float32)
    outer, inner = np.split(np.sign(normal) * np.sqrt(abs(normal)), [3])
    weight, bias = plain.weight.detach().numpy() + 0.25 * np.outer(outer, inner), plain.bias.detach().numpy()
    assert layer(torch.tensor(inputs)).detach().numpy() == pytest.approx(inputs @ weight.T + bias + 0.25 * outer, 1e-4)


def test_noise_keeps_a_shared_layer_shared_and_stays_out_of_the_loss():
    shared, loss = nn.Linear(2, 2), qflock.Loss()
    loss.layer = nn.Linear(2, 2)
    model = nn.Sequential(shared, shared, nn.Sequential(shared), loss)
    (noisy,) = add_noise(model)
    assert model[0] is model[1] is model[2][0] is noisy
    assert type(loss.layer) is nn.Linear


@pytest.mark.parametrize("noisy", [True, False])
def test_actors_explore_by_noise_and_policies_do_not(noisy):
    """ε is 0, and action 1 is a little ahead."""
    still = {} if noisy else {"exploration": {"start": 0, "end": 0}}
    spec, job = job_for("probes:Loop-v0", noisy=noisy, warmup_steps=0, envs_per_actor=1, dueling=False, **still)
    weights = to_numpy(QNetwork(job).tensors()) | {"head.bias": np.array([0, 0.01], np.float32)}
    with closing(Actor(spec, job, 0)) as actor:
        actor.load(1, weights)
        events = next(actor.collect(0, 300)).rows.events
    events = events[~events["first"]]
    assert events["action"].mean() == (pytest.approx(0.5, abs=0.1) if noisy else 1)
    assert (events["probability"] == 1).all()
    policy = qflock.Policy(job, weights)
    assert {tuple(policy.q_values(0)) for _ in range(5)} == {tuple(weights["head.bias"])}


def test_evaluations_have_no_noise(train):
    """The network barely learns, so noise decides what actors do. Only action 1 pays."""
    settings = {"steps": 600, "warmup_steps": 0, "learning_rate": 1e-9, "envs_per_actor": 2}
    settings["eval"] = {"episodes": 40, "every_steps": 300}
    kwargs = {"observation_space": Discrete(1), "action_space": Discrete(2), "pairs": [(0, 1), (0, 1)]}
    run = train(Guess, env_kwargs=kwargs, noisy=True, **settings)
    assert np.mean([row["episode_return"] for row in run.metrics]) == pytest.approx(0.5, abs=0.1)
    scores = [row["eval_return"] for row in run.metrics if "eval_return" in row]
    assert scores and set(scores) <= {0, 1}
    assert set(qflock.evaluate(run, env_kwargs=kwargs)) == {run.summary["eval_return"]} == {run.policy.act(0)}


def test_the_size_of_the_noise_is_learned(train):
    weights = train("probes:BothFlags-v0", noisy=True, steps=3000, hidden_sizes=[16], batch_size=64).policy.weights
    assert abs(weights["head.weight_spread"]).mean() < 0.5 * 0.5 / 16**0.5


BOTH = {"n_step": 3, "double": True, "dueling": True, "prioritised.enabled": True, "prioritised.correction_start": 0.4}
PAPERS = {
    "rainbow": {
        "noisy": True,
        "exploration.start": 0,
        "exploration.end": 0,
        "loss": "c51",
        "prioritised.exponent": 0.5,
        "prioritised.correction_end": 1,
    },
    "apex": {
        "noisy": False,
        "exploration.kind": "ladder",
        "loss": "squared",
        "prioritised.exponent": 0.6,
        "prioritised.correction_end": 0.4,
    },
}
ON_ATARI = {
    "rainbow": {
        "learning_rate": 6.25e-5,
        "optimizer.kind": "adam",
        "optimizer.epsilon": 1.5e-4,
        "batch_size": 32,
        "samples_per_step": 32 / 4,
        "warmup_steps": 80_000 / 4,  # The paper counts frames.
        "target_network.period_updates": 32_000 / 4 / 4,
        "replay.capacity": 1_000_000,
    },
    "apex": {
        "learning_rate": 0.00025 / 4,
        "optimizer.kind": "rmsprop",
        "optimizer.epsilon": 1.5e-7 * 512**2,  # for a summed loss
        "optimizer.max_gradient_norm": 40,
        "batch_size": 512,
        "warmup_steps": 50_000,
        "target_network.period_updates": 2500,
        "replay.capacity": 2_000_000,
    },
}


def on_pong(**settings):
    """The job is made however little memory this machine has, since its replay is small."""
    return job_for(PONG, warmup_steps=100, replay={"capacity": 1000}, **settings)[1]


@pytest.mark.parametrize("preset", PAPERS)
def test_presets_on_atari_are_the_papers_agents(preset):
    job = on_pong(preset=preset, steps=100_000)
    published = BOTH | PAPERS[preset] | ON_ATARI[preset]
    published |= {"gamma": 0.99, "clip_rewards": True, "frame_stack": 4, "optimizer.final_rate_share": 1}
    sizes = {key: published.pop(key) for key in ("warmup_steps", "replay.capacity")}
    assert {key: job.settings[key] for key in published} == published
    assert by_preset(job).items() >= sizes.items()

    network, atoms = QNetwork(job), 51 if preset == "rainbow" else 1
    shapes = [tuple(part.shape) for name, part in network.named_parameters() if name.endswith("weight")]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (1024, 3136), (6 * atoms, 512), (atoms, 512)]
    if preset == "rainbow":
        assert network.loss.support().tolist() == pytest.approx(np.linspace(-10, 10, 51), abs=1e-5)
        assert sum(isinstance(layer, NoisyLinear) for layer in network.modules()) == 3


def test_an_ablation_on_atari_leaves_a_sound_agent():
    assert on_pong(preset="rainbow", dueling=False).settings.hidden_sizes == [512]
    plan = on_pong(preset="rainbow", noisy=False).settings.exploration
    assert (plan.start, plan.end, plan.decay_steps) == (1, 0.01, 250_000 / 4)
    assert on_pong(preset="rainbow", loss="huber").settings.loss_kwargs == {}
    assert on_pong(preset="rainbow", clip_rewards=False).settings.loss_kwargs == {}


@pytest.mark.parametrize("preset", PAPERS)
def test_elsewhere_a_preset_keeps_its_options_and_takes_the_usual_sizes(preset):
    usual, settings = (job_for("CartPole-v1", preset=name)[1].settings for name in (None, preset))
    assert {key: settings[key] for key in BOTH | PAPERS[preset]} == BOTH | PAPERS[preset]
    for key in ("network", "hidden_sizes", "clip_rewards", "loss_kwargs", *ON_ATARI[preset]):
        assert settings[key] == usual[key]


@full
@pytest.mark.parametrize("preset", PAPERS)
def test_presets_reach_475_on_cartpole_through_ray_actors(tmp_path, redis_url, preset):
    settings = {"preset": preset, "actors": 2, "redis": redis_url, "until_return": 475, "steps": 150_000}
    summary = qflock.train("CartPole-v1", out=tmp_path / "run", quiet=True, **settings).summary
    print(summary)
    assert summary["status"] == "reached"
