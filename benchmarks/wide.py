"""Times each feature at a small size and at ten times that, on environments that no default was tuned on."""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import report
from harness import QFLOCK, ROOT, machine, scratch_fleet

import qflock
from qflock import methods

VECTOR, GAME = "Acrobot-v1", "QbertNoFrameskip-v4"
UNSCORED = {"actors": 0, "eval": {"episodes": 0}, "quiet": True}
OPTIONS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "double": {"double": True},
    "prioritised": {"prioritised": True},
    "c51": {"loss": "c51"},
    "quantile": {"loss": "quantile"},
    "noisy": {"noisy": True},
    "munchausen": {"munchausen": True},
    "soft target": {"target_network": {"tau": 0.05}},
    "rainbow": {"preset": "rainbow"},
    "apex": {"preset": "apex"},
}


class Case(NamedTuple):
    name: str
    size: int  # the small one; 0 if it has no size
    unit: str
    prepare: Callable[[int], Callable[[], object]]  # Gives the work to time.


def train(env: str | None, steps: int, **settings: Any) -> qflock.Run:
    return qflock.train(env, steps=steps, out=tempfile.mkdtemp(dir="."), **UNSCORED | settings)


def command(arguments: str, status: int = 0) -> None:
    done = subprocess.run([QFLOCK, *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr


def served(algo: str, steps: int) -> None:
    with scratch_fleet() as fleet:
        for role in ("redis", "replay", "actor"):
            fleet.start(role)
        fleet.start("learner", VECTOR, "--algo", algo, "--steps", steps, "--set", "eval.episodes=0")
        assert fleet.wait("learner", 600) == 0, fleet.log("learner")


@cache
def vector_run(steps: int) -> Path:
    return train(VECTOR, steps, samples_per_step=0.5).directory


@cache
def game_log() -> Path:
    return train(GAME, 16_000, warmup_steps=15_000, replay={"capacity": 16_000}).directory


@cache
def game_run(steps: int) -> Path:
    """A replay of so many steps, which a short log fills by going round."""
    sizes = {"warmup_steps": steps - 64, "replay": {"capacity": steps}, "checkpoint": {"every_steps": steps}}
    return train(None, steps, data=game_log(), **sizes).directory


def checkpoint(steps: int) -> Callable[[], float]:
    def storing() -> float:
        run = qflock.resume(game_run(steps), steps=steps + 64, quiet=True)
        return float(run.summary["seconds"]["learner"]["storing"] / 3)  # One as it starts, and two as it ends.

    game_run(steps)
    return storing


def acting(run: Callable[[], Path], observation: Any, calls: int) -> Callable[[], object]:
    policy = qflock.load(run())
    policy.act(observation)
    return lambda: [policy.act(observation) for _ in range(calls)]


def many_runs(count: int) -> str:
    folder = tempfile.mkdtemp(dir=".")
    for number in range(count):
        shutil.copytree(vector_run(5000), Path(folder, str(number)), ignore=shutil.ignore_patterns("*.chunks"))
    return folder


def _method_cases() -> Iterator[Case]:
    for algo in methods.NAMES[1:]:
        # Acrobot's tiles are too many for a matrix, and a random policy seldom ends one of its episodes.
        env = "Taxi-v3" if algo in ("lsmc", "lstd", "batch-ls", "lspi") else VECTOR
        size = 2000 if algo == "fitted-q" else 10_000
        yield Case(f"`{algo}` on {env}", size, "steps", lambda n, a=algo, e=env: partial(train, e, n, algo=a))
    for name, option in OPTIONS.items():
        yield Case(f"`dqn`, {name}", 2000, "steps", lambda n, o=option: partial(train, VECTOR, n, **o))
    for network in ("compact", "pooled", "nature", "impala"):
        size, options = 32 if network == "impala" else 320, {"network": network, "warmup_steps": 16}
        yield Case(f"`dqn`, {network}, on Q*bert", size, "steps", lambda n, o=options: partial(train, GAME, n, **o))


def _interface_cases() -> Iterator[Case]:
    for algo, size in (("dqn", 4000), ("sarsa", 10_000)):
        line = f"train {VECTOR} --algo {algo} --set eval.episodes=0 --steps"
        for name, flag in (("lock-step", "--actors 0"), ("a Ray actor", "--actors 1")):
            yield Case(
                f"`{algo}`, command, {name}",
                size,
                "steps",
                lambda n, a=f"{line} {{}} {flag}": partial(command, a.format(n)),
            )
        yield Case(f"`{algo}`, served", size, "steps", lambda n, a=algo: partial(served, a, n))


def _run_cases() -> Iterator[Case]:
    small, frames = partial(vector_run, 5000), np.zeros((4, 84, 84), np.uint8)
    yield Case("A checkpoint, Atari", 100_000, "steps", checkpoint)
    yield Case(
        "`resume`, Atari", 100_000, "steps", lambda n: partial(command, f"resume {game_run(n)} --steps {n + 128}")
    )
    yield Case("`dqn` from a log", 5000, "steps", lambda n: partial(train, None, 2 * n, data=vector_run(n)))
    yield Case("`evaluate`", 10, "episodes", lambda n: partial(qflock.evaluate, small(), n))
    yield Case("`eval`, command", 10, "episodes", lambda n: partial(command, f"eval {small()} --episodes {n}"))
    yield Case(
        "`eval --video`, command", 0, "", lambda n: partial(command, f"eval {game_log()} --episodes 1 --video a.mp4")
    )
    yield Case("`load`, Atari", 100_000, "steps", lambda n: partial(qflock.load, game_run(n)))
    yield Case("`act`", 1000, "calls", partial(acting, small, gym.make(VECTOR).reset(seed=0)[0]))
    yield Case("`act`, Atari", 1000, "calls", partial(acting, game_log, frames))
    yield Case("`episodes`", 5000, "steps", lambda n: partial(list, qflock.episodes(vector_run(n))))
    yield Case("`export --onnx`, command", 0, "", lambda n: partial(command, f"export {game_log()} --onnx a.onnx"))
    yield Case(
        "`export --rllib`, command", 5000, "steps", lambda n: partial(command, f"export {vector_run(n)} --rllib e{n}")
    )
    yield Case("`report`, command", 20, "runs", lambda n: partial(command, f"report {many_runs(n)} --out r{n}"))
    line = "sweep Taxi-v3 --algo sarsa --steps 5000 --seeds"
    yield Case("`sweep`, command", 4, "runs", lambda n: partial(command, f"{line} {n} --out s{n}"))


def _start_cases() -> Iterator[Case]:
    for name, (arguments, status) in {
        "`--help`": ("--help", 0),
        "A misspelt setting": ("train CartPole-v1 --set gama=1", 2),
        "An unknown environment": ("train CartPol-v1", 2),
        "An unreachable Redis": ("train CartPole-v1 --redis redis://127.0.0.1:1", 1),
    }.items():
        yield Case(name, 0, "", lambda n, a=arguments, s=status: partial(command, a, s))


def seconds(case: Case, size: int) -> float:
    """Work that gives a float has timed itself."""
    work, started = case.prepare(size), time.perf_counter()
    return found if isinstance(found := work(), float) else time.perf_counter() - started


def timed(case: Case, warm: bool) -> tuple[str, ...]:
    if warm:  # Imports and compiled code are paid for once.
        seconds(case, case.size // 4)
    small = seconds(case, case.size)
    if not case.size:
        return case.name, "", f"{small:.3g}", "", ""
    large = seconds(case, 10 * case.size)
    return case.name, f"{case.size:,} {case.unit}", f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the cases with one of these in their names, and just print")
    words, lines = parser.parse_args().words, []
    groups = [(_method_cases(), True), (_interface_cases(), False), (_run_cases(), False), (_start_cases(), False)]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for cases, warm in groups:
            for case in (case for case in cases if not words or any(word in case.name for word in words)):
                lines.append(timed(case, warm))
                print(" | ".join(lines[-1]), flush=True)
    if not words:
        table = report.table(("Feature", "Size", "Seconds", "At ten times the size", "Growth"), lines)
        report.replace(ROOT / "docs/performance.md", {"wide": f"{table}\n\nOn {machine()}."})


if __name__ == "__main__":
    main()
