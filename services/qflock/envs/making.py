"""From the settings `env`, `env_kwargs`, `wrappers` and `max_episode_steps` to a Gymnasium environment."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, load_env_creator, parse_env_id

import qflock.problems  # noqa: F401 (it registers them)
from qflock.errors import BadInput, RunFailed, explain
from qflock.extending import find_class, import_for
from qflock.settings.live import require_objects
from qflock.settings.schema import Settings

Env: TypeAlias = gym.Env[Any, Any]

gym.register_envs(ale_py)


@contextmanager
def blaming_the_environment() -> Iterator[None]:
    """Turn whatever the environment raises into a failed run that shows its traceback."""
    try:
        yield
    except (BadInput, RunFailed):
        raise
    except (Exception, SystemExit) as error:
        raise RunFailed(f"the environment raised an error:\n{explain(error)}") from error


def find_spec(settings: Settings) -> EnvSpec:
    """The environment's registration, with its maker loaded so that it can travel to another process."""
    require_objects(settings, "env", "env_kwargs", "wrappers")
    env = settings.env
    if callable(env):
        return EnvSpec("LiveEnvironment", entry_point=partial(_call, env))
    if not isinstance(env, str):
        raise BadInput(
            f"env: expected an id, or a class or function that makes environments, not {env!r}; "
            "each actor needs several of its own"
        )
    module, _, name = env.rpartition(":")
    if module:
        import_for("env", module)
    try:
        namespace, base, version = parse_env_id(name)
        if version is None and (version := find_highest_version(namespace, base)) is not None:
            name = f"{name}-v{version}"
        spec = gym.spec(name)
        maker: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    except (gym.error.Error, ImportError) as error:
        raise BadInput(f"env: cannot make {env!r}: {error}") from error
    return dataclasses.replace(spec, entry_point=maker)


def _call(maker: Callable[..., Env], /, **kwargs: Any) -> Env:
    return maker(**kwargs)


def make(spec: EnvSpec, settings: Settings) -> Env:
    assert not isinstance(settings.env_kwargs, str)
    with blaming_the_environment():
        try:
            env = gym.make(spec, settings.max_episode_steps, disable_env_checker=True, **settings.env_kwargs)
        except TypeError as error:
            raise BadInput(f"env_kwargs: {error}") from error
        except gym.error.DependencyNotInstalled as error:
            raise BadInput(f"env: {error}") from error
        for entry in settings.wrappers:
            env = _wrap(env, entry)
    _refuse_running_statistics(env)
    return env


def _wrap(env: Env, entry: Any) -> Env:
    name, arguments = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
    wrapper = (
        find_class("wrappers", name, gym.Wrapper, "gymnasium.Wrapper", "gymnasium.wrappers")
        if isinstance(name, str)
        else name
    )
    try:
        wrapped: Env = wrapper(env, **(arguments or {}))
    except TypeError as error:
        raise BadInput(f"wrappers: cannot apply {entry!r}: {error}") from error
    return wrapped


def _refuse_running_statistics(env: Env) -> None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
            raise BadInput(
                f"wrappers: {type(env).__name__} keeps separate statistics in each environment, and nothing "
                "saves them. Leave it out: normalize_observations scales inputs inside the model, "
                "and clip_rewards bounds rewards"
            )
        env = env.env
