"""Published agents, as settings."""

from typing import Any

from qflock.job import Job

# What makes each the agent that it is, whatever it observes.
_OPTIONS: dict[str, dict[str, Any]] = {
    "rainbow": {
        "n_step": 3,
        "double": True,
        "dueling": True,
        "noisy": True,
        "loss": "c51",
        "prioritised": {"enabled": True, "exponent": 0.5, "correction_start": 0.4, "correction_end": 1.0},
    },
    "apex": {
        "n_step": 3,
        "double": True,
        "dueling": True,
        "loss": "squared",
        "exploration.kind": "ladder",
        "prioritised": {"enabled": True, "exponent": 0.6, "correction_start": 0.4, "correction_end": 0.4},
    },
}

_ALL_PAPERS = {
    "steps": 10_000_000,
    "network": "nature",
    "layer_norm": False,
    "normalize_observations": False,
    "clip_rewards": True,
    "optimizer.final_rate_share": 1.0,
    "broadcast_period_updates": 64,
}

# The sizes and rates that each had on Atari.
_PAPERS: dict[str, dict[str, Any]] = {
    # Mnih et al. 2015, with the target period of the authors' code: 10,000 steps.
    "nature": {
        "hidden_sizes": [512],
        "n_step": 1,
        "double": False,
        "dueling": False,
        "loss": "huber",
        "batch_size": 32,
        "samples_per_step": 8,
        "learning_rate": 2.5e-4,
        "optimizer": {"kind": "rmsprop", "epsilon": 0.01, "max_gradient_norm": None},
        "warmup_steps": 50_000,
        "replay.capacity": 1_000_000,
        "target_network.period_updates": 2500,
        "exploration": {"start": 1.0, "end": 0.1, "decay_steps": 1_000_000},
        "eval.epsilon": 0.05,
    },
    # Hessel et al. 2018
    "rainbow": {
        "hidden_sizes": [],
        "stream_size": 512,
        "batch_size": 32,
        "samples_per_step": 8,
        "learning_rate": 6.25e-5,
        "optimizer": {"kind": "adam", "epsilon": 1.5e-4, "max_gradient_norm": 10},
        "warmup_steps": 20_000,
        "replay.capacity": 1_000_000,
        "target_network.period_updates": 2000,
        "eval.epsilon": 0.001,
    },
    # Horgan et al. 2018. Its learner took about 9,700 samples a second, and its actors 12,500 steps.
    "apex": {
        "hidden_sizes": [],
        "stream_size": 512,
        "batch_size": 512,
        "samples_per_step": 0.8,
        "learning_rate": 6.25e-5,
        "optimizer": {"kind": "rmsprop", "epsilon": 1.5e-7 * 512**2, "max_gradient_norm": 40},
        "warmup_steps": 50_000,
        "replay.capacity": 2_000_000,
        "target_network.period_updates": 2500,
        "broadcast_period_updates": 8,
    },
}


def follows_paper(job: Job) -> bool:
    """Whether a preset's sizes stand, whatever the device and the budget."""
    preset = job.settings.preset
    return preset == "nature" or (preset in _PAPERS and job.task.atari)


def by_preset(job: Job) -> dict[str, Any]:
    name = job.settings.preset or ""
    return _OPTIONS.get(name, {}) | (_ALL_PAPERS | _PAPERS[name] if follows_paper(job) else {})


def by_paper(job: Job) -> dict[str, Any]:
    """The paper's values that depend on which options the user has left on."""
    settings, values = job.settings, dict[str, Any]()
    if not follows_paper(job):
        return values
    if settings.loss == "c51" and settings.clip_rewards:  # Raw scores lie far outside this range.
        values["loss_kwargs"] = {"low": -10.0, "high": 10.0}
    if not (settings.dueling and settings.stream_size):  # The streams were the only hidden layer.
        values["hidden_sizes"] = [512]
    if settings.preset == "rainbow" and not settings.noisy:  # as in the paper's ablation
        values["exploration"] = {"end": 0.01, "decay_steps": 62_500}
    return values
