"""The rows of docs/performance.md: who takes part in each, with what settings, and the targets."""

import shlex
from functools import cache, partial
from statistics import median

import linear
import nature
import overhead
from ceiling import replay_on_one_core
from figures import Figures, Row, Target, values
from harness import ask_peer
from race import peer_race, race, race_in_lock_step

PONG = "PongNoFrameskip-v4 --preset quick --until-return 18"
CONTROL = {"cartpole": ("CartPole-v1", 475, 150_000), "lunar": ("LunarLander-v3", 200, 400_000)}  # goal, our budget
SB3, TIANSHOU, RLLIB, MUSHROOM = "Stable-Baselines3", "Tianshou", "RLlib", "MushroomRL"
ALONE = "qflock, `--actors 0`"
SEEDS = 5


def all_rows(seconds: float, patience_seconds: float, extra: str) -> list[Row]:
    return [
        _nature(seconds),
        _pong(f"{PONG} {extra}".strip()),
        *(_control(name, *task, patience_seconds, extra) for name, task in CONTROL.items()),
        _sarsa(),
        _lspi(),
        _overhead(max(seconds, 5)),  # It needs several turns.
        _replay(seconds / 2),
    ]


def _nature(seconds: float) -> Row:
    contestants = {
        SB3: lambda _: ask_peer("sb3", "nature_sb3.py", seconds, 16),
        TIANSHOU: lambda _: ask_peer("tianshou", "nature_tianshou.py", seconds, 16),
        RLLIB: lambda _: ask_peer("rllib", "nature_rllib.py", seconds, 8),
        "qflock": lambda _: nature.steps_a_second(seconds),
        "qflock, float32": lambda _: nature.steps_a_second(seconds, precision="float32"),
        "qflock, on River Raid": lambda _: nature.steps_a_second(seconds, "RiverraidNoFrameskip-v4"),
    }
    targets = [
        Target("Nature workload", "qflock", 2, [SB3, TIANSHOU], aim=3),
        Target("Nature workload in float32", "qflock, float32", None, [SB3, TIANSHOU]),
        Target("Nature workload beside RLlib", "qflock", 5, [RLLIB]),
    ]
    note = f"Each run is timed for {seconds:g} s, once training is under way."
    return Row("nature", "steps a second", note, contestants, targets, peers=["sb3", "tianshou", "rllib"])


def _race_note(arguments: str) -> str:
    return f"`qflock train {arguments}`, with seeds from 0."


def _pong(arguments: str) -> Row:
    def allowance(figures: Figures) -> float | None:
        return 30_000 / median(values(figures["nature"]["runs"][SB3])) if "nature" in figures else None

    target = Target("Pong to 18", "qflock", figure=allowance, against=f"30,000 steps of {SB3}", every_seed=True)
    contestants = {"qflock": partial(race, shlex.split(arguments))}
    return Row("pong", "seconds", _race_note(arguments), contestants, [target], SEEDS, timed=True)


def _control(name: str, env: str, goal: int, budget: int, patience_seconds: float, extra: str) -> Row:
    arguments = f"{env} --steps {budget} --until-return {goal} {extra}".strip()
    contestants = {
        SB3: partial(peer_race, env, goal, patience_seconds),
        "qflock": partial(race, shlex.split(arguments)),
        ALONE: partial(race_in_lock_step, shlex.split(arguments)),
    }
    note = f"{_race_note(arguments)} The peer is stopped after {patience_seconds:g} s."
    work = f"{env} to {goal}"
    targets = [Target(f"{work} in one process", ALONE, 2, [SB3]), Target(f"{work} through Ray", "qflock", 2, [SB3])]
    return Row(name, "seconds", note, contestants, targets, SEEDS, timed=True, peers=["sb3"])


def _sarsa() -> Row:
    ours = "qflock, 500,000 steps"
    contestants = {
        MUSHROOM: lambda _: ask_peer("mushroom", "linear_mushroom.py", "sarsa", 20_000),
        ours: lambda _: linear.sarsa(500_000),
        "qflock, 50,000 steps": lambda _: linear.sarsa(50_000),
        "qflock, 500,000 steps, two Ray actors and Redis": lambda _: linear.sarsa_with_ray(500_000),
        "qflock, one environment and one-step chunks": lambda _: linear.sarsa(5000, envs_per_actor=1, chunk_length=1),
    }
    note, target = "Sarsa(0.9) has 8 tilings of 9×9 and accumulating traces.", Target("Sarsa(λ)", ours, 10, [MUSHROOM])
    return Row("sarsa", "steps a second", note, contestants, [target], peers=["mushroom"], prepare=linear.warm_up)


def _lspi() -> Row:
    contestants = {
        MUSHROOM: lambda _: ask_peer("mushroom", "linear_mushroom.py", "lspi", linear.SAMPLES),
        "qflock": lambda _: linear.lspi(),
    }
    note = f"LSPI has {linear.SAMPLES:,} samples and 195 weights. The time is that of the features and one iteration."
    targets = [Target("One LSPI iteration", "qflock", 100, [MUSHROOM])]
    return Row("lspi", "ms", note, contestants, targets, timed=True, peers=["mushroom"], prepare=linear.warm_up)


def _overhead(seconds: float) -> Row:
    pair = cache(lambda _: overhead.updates_a_cpu_second(seconds))
    bare, ours = "A bare loop", "In the pipeline"
    contestants = {bare: lambda repeat: pair(repeat)[0], ours: lambda repeat: pair(repeat)[1]}
    note = f"In each run the two take turns, until the pipeline has been timed for {seconds:g} CPU seconds."
    return Row(
        "overhead", "updates a CPU second", note, contestants, [Target("The Atari learner", ours, 0.9, [bare])], 5
    )


def _replay(seconds: float) -> Row:
    target = Target("The replay service on one core", "qflock", figure=lambda _: 100_000)
    contestants = {"qflock": lambda _: replay_on_one_core(seconds)}
    return Row("replay", "steps a second", f"Each run is timed for {seconds:g} s.", contestants, [target])
