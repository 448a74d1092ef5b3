"""Every setting, declared once.

The values here suit vector observations. `defaults` adapts them to the job.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from qflock.errors import BadInput


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


_number = BeforeValidator(_not_a_flag)
Count = Annotated[int, Field(ge=0, lt=2**63), _number]
Positive = Annotated[int, Field(ge=1, lt=2**63), _number]
Share = Annotated[float, Field(ge=0, le=1), _number]
Amount = Annotated[float, Field(gt=0), _number]
Port = Annotated[int, Field(ge=1, le=65534), _number]


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Replay(Group):
    enabled: bool = True
    """Sample from replay. If false, train once on each step, in the order of arrival."""
    capacity: Positive = 100_000
    """Steps kept for sampling. DQN counts observations, of which an episode of T steps has T + 1."""


class TargetNetwork(Group):
    enabled: bool = True
    """Bootstrap from a frozen copy of the network. If false, from the network itself."""
    period_updates: Positive = 16
    """Updates between copies."""
    tau: Annotated[Share, Field(gt=0)] = 1.0
    """Each copy moves the target this share of the way. Below 1 it is a soft update, by default after every update."""
    acts: bool = False
    """Act with the target network, and save it as the policy. With soft updates it is an average, and steadier."""


class Prioritised(Group):
    enabled: bool = False
    """Replay steps in proportion to their priority, such as their TD error. `prioritised: true` is short for this."""
    exponent: Share = 0.5
    """α, the power that priorities are raised to."""
    correction_start: Share = 0.4
    """β at step 0: how fully importance weights undo the bias of the sampling."""
    correction_end: Share = 1.0
    """β from `prioritised.correction_steps` on."""
    correction_steps: Count = 100_000
    """Steps over which β changes in a straight line."""


class Munchausen(Group):
    enabled: bool = False
    """Bootstrap from a softmax policy, and add its log to the reward. `munchausen: true` is short for this."""
    temperature: Amount = 0.03
    """τ of the softmax, in units of reward."""
    scale: Share = 0.9
    """α, the share of τ ln π(a) that is added."""
    floor: Annotated[float, Field(le=0), _number] = -1.0
    """l₀, where τ ln π(a) is clipped."""


class EarlyGamma(Group):
    value: Annotated[Share, Field(lt=1)] = 0.97
    """The discount at step 0, if `early_gamma.steps` is above 0. A short horizon is quicker to learn."""
    steps: Count = 0
    """Steps over which it moves to `gamma`. The horizon 1 / (1 − γ) grows by the same factor at each."""


class Exploration(Group):
    kind: Literal["schedule", "ladder"] = "schedule"
    """`schedule` lowers one ε over time. `ladder` gives each of an actor's environments its own, fixed."""
    start: Share = 1.0
    """ε at step 0."""
    end: Share = 0.05
    """ε from `exploration.decay_steps` on."""
    decay_steps: Count = 10_000
    """Steps over which ε falls in a straight line."""


class OptimizerSettings(Group):
    kind: Literal["adam", "rmsprop", "sgd"] = "adam"
    """`rmsprop` is the Nature paper's: centred, with decay 0.95. Linear models take `sgd`."""
    schedule: Literal["linear", "constant", "robbins-monro"] = "linear"
    """How the learning rate α changes. `robbins-monro` is α / (1 + steps / `optimizer.decay_steps`)."""
    normalize: bool = False
    """Linear models: divide α by the largest squared length of the features so far, times its importance ratio."""
    average: bool = False
    """Give out a running average of the weights, which favours the recent ones."""
    epsilon: Amount = 1e-8
    """Adam adds it outside the square root. RMSProp adds it inside, for a summed loss."""
    final_rate_share: Share = 0.05
    """On the linear schedule, the learning rate falls to this share of itself."""
    decay_steps: Count = 100_000
    """Steps over which the learning rate falls."""
    max_gradient_norm: Amount | None = 10.0
    """Longer gradients of the mean loss are scaled down to this length."""


class FeatureSettings(Group):
    kind: Any = None
    """`table`, `raw`, `aggregate`, `tiles`, `rbf`, `polynomial`, `fourier`, `wavelet`, `module:Class` or a function."""
    bins: Positive | list[Positive] = 8
    """Cells, tiles or centres along each dimension."""
    tilings: Positive = 8
    """Grids of tiles."""
    width: Amount = 2 / 3
    """A radial basis function's σ, in spacings between centres."""
    degree: Annotated[Count, Field(le=1000)] | list[Annotated[Count, Field(le=1000)]] = 3
    """The highest power or frequency, or the levels of wavelets, along each dimension."""
    bounds: list[Annotated[list[float], Field(min_length=2, max_length=2)] | None] = []
    """`[low, high]` for each dimension, or null to keep the space's own."""
    rescale: bool = False
    """Raw features: map each bounded dimension to [−1, 1]."""
    constant: bool = False
    """Put a feature that is always 1 before the others."""
    joint: bool = False
    """Your own features are x(s, a), and take the action as a second argument."""

    @property
    def is_own(self) -> bool:
        return self.kind is not None and (not isinstance(self.kind, str) or ":" in self.kind)


class SolverSettings(Group):
    kind: Literal["least-squares", "plain", "ridge", "damped", "incremental"] = "least-squares"
    """Pivoted QR; elimination; a penalty on the weights; η added to A's diagonal; or Sherman–Morrison at each step."""
    ridge: Amount = 1e-3
    """η: the penalty of `ridge`, and what `damped` and `incremental` add to A's diagonal."""
    rule: Literal["average", "blend", "add"] = "average"
    """What `batch-ls` does with each minibatch's system."""


class AveragerSettings(Group):
    trees: Positive = 20
    """Trees in each forest."""
    samples: Positive = 5
    """Least samples in a leaf, or the number of neighbours."""


class Evaluation(Group):
    episodes: Count = 20
    """Episodes in each evaluation. 0 turns evaluation off."""
    every_steps: Positive | None = 10_000
    """Least number of steps between greedy evaluations during training; null for none."""
    trial_episodes: Count = 0
    """With `until_return`, a snapshot first plays so many, and is evaluated in full only if one of them gets there."""
    envs: Positive = 20
    """Most environments that an evaluation makes. If you set `envs_per_actor`, it follows that."""
    epsilon: Share = 0.0
    """ε for the final score and `qflock eval`."""
    max_episode_steps: Positive | None = None
    """An evaluation episode is cut here. By default at 10,000 steps, if the environment has no time limit."""


class Checkpoint(Group):
    every_steps: Positive = 100_000
    """Steps between checkpoints."""
    every_seconds: Amount = 30.0
    """Seconds between checkpoints, if that is sooner."""
    retain_steps: Count = 10_000_000
    """Newest steps kept in the run directory, at least. What replay holds is always kept."""


class Atari(Group):
    native: bool = True
    """Use the batched emulator and its preprocessing. If false, an Atari id is like any other."""
    noop_max: Count = 30
    """Most idle frames at the start of a game."""
    life_loss_ends_bootstrap: bool = True
    """Treat a lost life as terminal in targets. The game itself goes on."""


class Settings(Group):
    env: Any = None
    """A Gymnasium id, `module:Id` or `module:Class`. In Python, also a class or function that makes an environment."""
    env_kwargs: dict[str, Any] = {}
    """Arguments for the environment."""
    wrappers: list[Any] | Literal["<live object>"] = []
    """Wrappers, innermost first: `Name`, `module:Class`, or `{name: {arguments}}`."""
    max_episode_steps: Positive | None = None
    """A time limit in place of the one that the id is registered with."""
    frame_stack: Annotated[Positive, Field(le=64)] = 1
    """Newest observations that the policy sees together."""
    atari: Atari = Atari()
    data: Any = None
    """Learn from this run's experience, or in Python from these episodes, and collect none. `env` is then optional."""

    algo: str = "dqn"
    """The method."""
    preset: Literal["nature", "rainbow", "apex", "quick"] | None = None
    """A published agent, whose values replace the defaults; or `quick`, a lighter recipe for images."""
    steps: Positive = 100_000
    """Agent actions to collect, over all environments."""
    episodes: Positive | None = None
    """Stop after so many episodes, if that comes before `steps`."""
    until_return: Annotated[float, _number] | None = None
    """Stop once a frozen snapshot, acting greedily, averages this return."""
    seed: Count = 0
    """Decides every random stream."""

    gamma: Share = 0.99
    """The discount."""
    clip_rewards: bool = False
    """Clip rewards to ±1 in targets. Reported returns stay raw."""

    n_step: Annotated[Positive, Field(le=1000)] = 3
    """Rewards summed before a target bootstraps."""
    double: bool = False
    """Choose the bootstrap action with the online network."""
    dueling: bool = True
    """Build Q from a state value and advantages."""
    stream_size: Positive | None = None
    """With `dueling`, the width of a hidden layer that the value and the advantages each have to themselves."""
    noisy: bool = False
    """Explore by learned noise on the dense layers' weights. ε is then 0 by default."""
    loss: Any = "squared"
    """`squared`, `huber`, the distributional `c51` and `quantile`, or `module:Class`."""
    loss_kwargs: dict[str, Any] = {}
    """Arguments for the loss."""
    network: Any = "mlp"
    """`mlp` or `module:Class`. For DQN also `pooled`, `compact`, `nature` or `impala`, which have convolutions."""
    network_kwargs: dict[str, Any] = {}
    """Arguments for the network."""
    start_from: Any = None
    """A run, or in Python a policy, whose model and weights this run starts with."""
    hidden_sizes: list[Positive] = [128, 128]
    """Widths of the dense layers."""
    layer_norm: bool = True
    """Normalise each dense layer."""
    normalize_observations: bool = True
    """Centre and scale inputs by statistics of the warm-up, which are kept in the model."""
    learning_rate: Amount = 4e-3
    """The optimiser's first step size."""
    batch_size: Positive = 256
    """Samples in an update."""
    samples_per_step: Amount = 16.0
    """Samples trained on for each step collected."""
    warmup_steps: Count = 2000
    """Steps of uniformly random actions before the first update."""
    early_gamma: EarlyGamma = EarlyGamma()
    optimizer: OptimizerSettings = OptimizerSettings()
    replay: Replay = Replay()
    prioritised: Prioritised = Prioritised()
    target_network: TargetNetwork = TargetNetwork()
    munchausen: Munchausen = Munchausen()
    exploration: Exploration = Exploration()

    model: Literal["linear", "neural", "trees", "neighbours"] = "neural"
    """What represents the values."""
    head: Literal["state", "action-out", "action-in"] = "action-out"
    """State values; all action values from a state; or one value from a state and an action."""
    features: FeatureSettings = FeatureSettings()
    initial_weights: float | list[Any] | None = None
    """One number for all the weights, or each of them. By default 0, or random in a network."""
    policy: Any = "uniform"
    """The policy to predict, or LSPI's first: `uniform`, probabilities, a trained run or a function."""
    behaviour: Any = None
    """The policy that actors follow instead, in the same forms."""
    targets: Literal["bootstrap", "return", "oracle"] = "bootstrap"
    """`return` is for `replay-td`. `oracle` fits the problem's true values."""
    trace_decay: Share = 0.0
    """λ."""
    view: Literal["backward", "forward", "true-online"] = "backward"
    """Traces; λ-returns at the end of each episode; or true online TD(λ)."""
    trace: Literal["accumulating", "replacing"] = "accumulating"
    """The kind of trace in the backward view."""
    offline: bool = False
    """Hold all changes until the episode ends or, with replay, all minibatches until the steps are collected."""
    correction_rate: Amount = 4e-3
    """β, gradient TD's second step size. It follows the same schedule as the first."""
    solver: SolverSettings = SolverSettings()
    averager: AveragerSettings = AveragerSettings()
    schedules_count: Literal["steps", "episodes"] = "steps"
    """What `exploration.decay_steps` and `optimizer.decay_steps` count."""
    round_steps: Positive = 10_000
    """Steps that `lspi` and `fitted-q` collect with one policy before they iterate."""
    max_iterations: Positive = 20
    """Most iterations in a round."""

    actors: Annotated[Count, Field(le=1024)] = 1
    """Ray actors. 0 runs everything in one process, in lock-step."""
    envs_per_actor: Annotated[Positive, Field(le=4096)] = 16
    """Environments behind each actor's forward pass."""
    chunk_length: Positive = 16
    """Steps of each environment in a chunk."""
    window_steps: Positive = 512
    """Most steps granted and not yet consumed. Actors beyond `actors` widen it, unless the method is on-policy."""
    broadcast_period_updates: Positive | None = 1
    """Least number of updates between weight broadcasts; null if actors follow a fixed policy."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """The learner's device: `auto`, `cpu`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Training's arithmetic below the head. `auto` is bfloat16 for images, if the hardware has it."""
    cuda_graphs: bool = False
    """On a GPU that holds the replay, launch DQN's updates as CUDA graphs, if the network and loss are built in."""
    learner_threads: Positive | None = None
    """Most threads for the learner's arithmetic. Left empty, it follows the model and the free cores."""

    env_restarts: Count = 0
    """Errors of the environment that are put up with, in each start of the learner. After each it is made anew."""
    silence_seconds: Amount = 600.0
    """An actor that takes so long over one step of all its environments is taken to hang, and exits."""
    outage_seconds: Amount = 60.0
    """How long `train` and `resume` wait for Redis to come back. `serve learner` waits for ever."""

    eval: Evaluation = Evaluation()
    checkpoint: Checkpoint = Checkpoint()
    log_every_steps: Positive = 1000
    """Steps between rows of `metrics.jsonl`, and between calls of the callback."""
    log_every_episodes: Positive | None = None
    """Also write a row, and call the callback, after so many episodes."""
    info_keys: list[str] = []
    """Keys of `info`, such as `is_success`, whose values at the ends of episodes become metrics."""
    tensorboard: bool = True
    """Also write the metrics as TensorBoard events, into the run directory."""

    redis: str | None = Field(None, min_length=1, exclude=True, repr=False)
    """URL of the Redis that holds the replay log. Never stored."""
    ray_address: str | None = Field(None, min_length=1, exclude=True)
    """`HOST:PORT` of a Ray cluster's head, or `auto`, to place the actors there. Never stored."""
    metrics_port: Port | None = Field(None, exclude=True)
    """Loopback port of the learner's Prometheus metrics; the replay service takes the next. Never stored."""

    def __getitem__(self, key: str) -> Any:
        """The value of a dotted key."""
        return attrgetter(key)(self)


def declared(group: type[Group] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting, by its dotted key."""
    for name, field in group.model_fields.items():
        if isinstance(field.default, Group):
            yield from declared(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(declared())
# The settings from `n_step` to `max_iterations` belong to one method or another.
METHOD_KEYS = list(FIELDS)[list(FIELDS).index("n_step") : list(FIELDS).index("actors")]


def validate(values: Mapping[str, Any]) -> Settings:
    """Settings from nested values, or `BadInput` with a line for each key at fault."""
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in error.errors():
            parts = [str(part) for part in fault["loc"]]
            key = parts[0] if parts[0] in FIELDS else ".".join(parts[:2])
            faults.setdefault(key, _describe(key, fault))
        raise BadInput("\n".join(f"{key}: {text}" for key, text in faults.items())) from None


def refuse_unknown(values: Mapping[str, Any]) -> None:
    for key in values.keys() - Settings.model_fields.keys():
        raise BadInput(f"{key}: {_no_such_setting(key)}")


def _no_such_setting(key: str) -> str:
    near = difflib.get_close_matches(key, FIELDS, 1)
    return "there is no such setting" + (f"; did you mean {near[0]}?" if near else "")


def _describe(key: str, fault: Mapping[str, Any]) -> str:
    if fault["type"] == "extra_forbidden":
        return _no_such_setting(key)
    if fault["type"] == "model_type":
        members = ", ".join(name for name in FIELDS if name.startswith(f"{key}."))
        return f"this is a group of settings; set one of {members}"
    text = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return text if key == "redis" else f"{text} (got {fault['input']!r})"
