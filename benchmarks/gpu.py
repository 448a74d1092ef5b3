"""The benchmarks for one H100 and 16 cores. They use neither Ray nor Redis.

If it is cut off, give the same command again: finished runs are kept, and a training run resumes.
"""

import argparse
import os
import shlex
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import nature
import report
import torch
from bare import bare_loop
from figures import Row, Run, Target, load, measure
from gpu_race import served_race
from gpu_stock import stock_loop
from harness import ROOT, machine

STOCK = "A stock PyTorch loop"
REPLAYS = {"Uniform": {}, "Prioritised": {"prioritised": {"enabled": True}}}
# Weights are sent less often than by default, since each of a dozen actors gets its own copy.
PONG = "PongNoFrameskip-v4 --preset quick --until-return 18 --set broadcast_period_updates=128"
BREAKOUT = "BreakoutNoFrameskip-v4 --until-return 317 --steps 10000000 --set broadcast_period_updates=512"
BREAKOUT += " --set batch_size=256 --set samples_per_step=16"
TINY_RACE = "--steps 320 --set envs_per_actor=2 --set samples_per_step=1 --set eval.episodes=1"
TINY_RACE += " --set eval.max_episode_steps=10 --set checkpoint.every_steps=64 --set network=compact"


def updates_row(options: argparse.Namespace, batch: int, counts_samples: bool, least: int) -> Row:
    name, unit = f"batch{batch}", f"{'samples' if counts_samples else 'updates'} a second"
    size, rows, seconds = (1, 128, 0.01) if options.tiny else (batch, 20_000, 2)
    share, device = 1 if counts_samples else 1 / size, options.device
    settings = nature.SETTINGS | {"device": device, "cuda_graphs": True, "batch_size": size, "warmup_steps": rows}
    settings["target_network"] = {"period_updates": 2560}  # Whole turns, so that no graph is recorded in the window.

    def clock() -> float:
        if device != "cpu":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    def ours(replay: str, _: int) -> float:
        return share * bare_loop(seconds, clock, settings | REPLAYS[replay]).samples_a_second()

    contestants = {replay: partial(ours, replay) for replay in REPLAYS}
    contestants[STOCK] = lambda _: share * stock_loop(seconds, clock, device, size, rows).samples_a_second()
    targets = []
    for replay in REPLAYS:
        title = f"Batch {batch}, {replay.lower()}"
        targets.append(Target(title, replay, figure=lambda _: least))
        targets.append(Target(f"{title}, beside stock", replay, 5 if counts_samples else None, [STOCK]))
    note = f"The Nature network at batch {size}, with sampling from {rows:,} steps, for {seconds:g} s a run."
    return Row(name, unit, note, contestants, targets)


def race_row(options: argparse.Namespace, name: str, job: str, seconds: int, limit_seconds: int, seeds: int) -> Row:
    arguments = f"{job} --set device={options.device} --set cuda_graphs=true {TINY_RACE * options.tiny} {options.extra}"
    actors = 1 if options.tiny else options.actors

    def race(seed: int) -> Run:
        folder = options.out.resolve() / f"{name}-{seed}"
        return served_race(folder, [*shlex.split(arguments), "--seed", str(seed)], actors, limit_seconds)

    note = f"`qflock serve learner {' '.join(arguments.split())}`; actors: {actors}; stopped at {limit_seconds} s."
    target = Target(f"{name.title()} from launch", "qflock", figure=lambda _: seconds, every_seed=True)
    return Row(name, "seconds", note, {"qflock": race}, [target], seeds, timed=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default, all of them")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--actors", type=int, default=max(1, len(os.sched_getaffinity(0)) - 3))
    parser.add_argument("--extra", default="", help="more arguments for the races: --extra='--set batch_size=256'")
    parser.add_argument("--tiny", action="store_true", help="only check that it works; the figures mean nothing")
    parser.add_argument("--out", type=Path, help="by default runs/gpu, or runs/gpu-tiny")
    options = parser.parse_args()
    options.out = options.out or ROOT / "runs" / ("gpu-tiny" if options.tiny else "gpu")

    rows = [
        updates_row(options, 512, counts_samples=True, least=200_000),
        updates_row(options, 32, counts_samples=False, least=2500),
        race_row(options, "pong", PONG, seconds=60, limit_seconds=180, seeds=3),
        race_row(options, "breakout", BREAKOUT, seconds=600, limit_seconds=600, seeds=1),
    ]
    names = [row.name for row in rows]
    if unknown := set(options.rows) - set(names):
        parser.error(f"there is no row {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; `--device cpu --tiny` checks the script without one")
    setup = f"{'no GPU' if options.device == 'cpu' else torch.cuda.get_device_name(options.device)} and {machine()}"

    file, page = options.out / "figures.json", options.out / "report.md"
    for row in rows:
        if row.name in (options.rows or names) and row.name not in load(file):
            measure(replace(row, repeats=1) if options.tiny else row, setup, file)
    page.write_text("\n\n".join("\n".join(report.marks(name)) for name in ("targets", *names)) + "\n")
    print(report.write(page, rows, load(file)), f"See {page}", sep="\n\n")


if __name__ == "__main__":
    main()
