"""From the settings `env`, `env_kwargs`, `wrappers` and `max_episode_steps` to a Gymnasium environment."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator, parse_env_id

import qflock.problems  # noqa: F401 (it registers them)
from qflock.errors import BadInput, EnvironmentFailed, RunFailed, explain
from qflock.extending import find_class, import_for
from qflock.settings.live import require_objects
from qflock.settings.schema import Settings

type Env = gym.Env[Any, Any]

gym.register_envs(ale_py)


@contextmanager
def blaming_the_environment() -> Iterator[None]:
    """Turn whatever the environment raises into a failed run that shows its traceback."""
    try:
        yield
    except (BadInput, RunFailed):
        raise
    except (Exception, SystemExit) as error:
        raise EnvironmentFailed(f"the environment raised an error:\n{explain(error)}") from error


def find_spec(settings: Settings) -> EnvSpec:
    """The environment's registration, with its maker loaded so that it can travel to another process."""
    require_objects(settings, "env", "env_kwargs", "wrappers")
    env = settings.env
    if env is None:
        raise BadInput("env: no environment is named; give an id such as CartPole-v1, or module:Class")
    if callable(env):
        return EnvSpec("Unregistered", entry_point=_LiveMaker(env))
    if not isinstance(env, str):
        raise BadInput(
            f"env: expected an id, or a class or function that makes environments, not {env!r}; "
            "each actor needs several of its own"
        )
    module, _, name = env.rpartition(":")
    named: Any = getattr(import_for("env", module), name, None) if module else None
    if isinstance(named, type) and issubclass(named, gym.Env):
        return EnvSpec("Unregistered", entry_point=cast(Any, named))
    try:
        namespace, base, version = parse_env_id(name)
        if version is None and (version := find_highest_version(namespace, base)) is not None:
            name = f"{name}-v{version}"
        return _loaded(gym.spec(name))
    except (gym.error.Error, ImportError, AttributeError, ValueError) as error:
        raise BadInput(f"env: cannot make {env!r}: {error}") from error


def _loaded(spec: EnvSpec) -> EnvSpec:
    maker: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    return dataclasses.replace(spec, entry_point=maker)


class _LiveMaker:
    """The user's maker. It may call `gym.make`, so the ids that their script registered go with it."""

    def __init__(self, maker: Callable[..., Env]) -> None:
        self.__wrapped__ = maker
        self._registered = {}
        for name, spec in gym.registry.items():
            home = (
                spec.entry_point if isinstance(spec.entry_point, str) else getattr(spec.entry_point, "__module__", "")
            )
            if home.startswith("__main__"):
                self._registered[name] = _loaded(spec)
            elif isinstance(spec.entry_point, str):
                self._registered[name] = spec

    def __call__(self, **kwargs: Any) -> Env:
        gym.registry.update(self._registered | gym.registry)
        return self.__wrapped__(**kwargs)


def make(spec: EnvSpec, settings: Settings) -> Env:
    _check_arguments("env_kwargs", spec.entry_point, **spec.kwargs | settings.env_kwargs)
    with blaming_the_environment():
        try:
            spec = dataclasses.replace(spec, order_enforce=False)  # A lane is always reset first.
            env = gym.make(spec, settings.max_episode_steps, disable_env_checker=True, **settings.env_kwargs)
        except gym.error.DependencyNotInstalled as error:
            raise BadInput(f"env: {error}") from error
        for entry in settings.wrappers:
            env = _wrap(env, entry)
    _refuse_running_statistics(env)
    return env


def make_rendering(spec: EnvSpec, settings: Settings) -> Env:
    """The environment, with a `render` that gives pictures."""
    env = make(spec, settings)
    if env.render_mode == "rgb_array":
        return env
    with blaming_the_environment():
        env.close()
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise BadInput("video: this environment cannot draw itself: its metadata's render_modes lack rgb_array")
    arguments = settings.env_kwargs | {"render_mode": "rgb_array"}
    _check_arguments(
        "video: the environment's maker must take render_mode", spec.entry_point, **spec.kwargs | arguments
    )
    return make(spec, settings.model_copy(update={"env_kwargs": arguments}))


def _wrap(env: Env, entry: Any) -> Env:
    name, arguments = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
    if isinstance(name, str):
        name = find_class("wrappers", name, gym.Wrapper, "gymnasium.Wrapper", "gymnasium.wrappers")
    if not callable(name) or not isinstance(arguments := arguments or {}, dict):
        raise BadInput(f"wrappers: expected a name, or {{name: {{arguments}}}} (got {entry!r})")
    _check_arguments(f"wrappers: cannot apply {entry!r}", name, env, **arguments)
    wrapped: Env = name(env, **arguments)
    return wrapped


def _check_arguments(key: str, maker: Any, /, *arguments: Any, **keywords: Any) -> None:
    """Tells wrong arguments, which are bad input, from a TypeError that the maker itself raises."""
    if isinstance(maker, type):  # The class's own signature would be that of `Generic.__new__`.
        maker, arguments = maker.__init__, (None, *arguments)  # type: ignore[misc]
    try:
        inspect.signature(maker).bind(*arguments, **keywords)
    except TypeError as error:
        raise BadInput(f"{key}: {error}") from None


def _refuse_running_statistics(env: Env) -> None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
            raise BadInput(
                f"wrappers: {type(env).__name__} keeps separate statistics in each environment, and nothing "
                "saves them. Leave it out: normalize_observations scales inputs inside the model, "
                "and clip_rewards bounds rewards"
            )
        env = env.env
