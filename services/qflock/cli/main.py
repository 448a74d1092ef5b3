"""The `qflock` command. It imports the rest only once a command runs, so that help is instant."""

import atexit
import gc
import json
import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import qflock
from qflock.cli import serve
from qflock.cli.common import (
    Actors,
    Algo,
    AsJson,
    Assignments,
    Data,
    Directory,
    MetricsPort,
    OptionalTarget,
    Preset,
    Quiet,
    RayAddress,
    Redis,
    Seed,
    StartFrom,
    Steps,
    Until,
    gathered,
    number,
    print_outcome,
    reporting,
)
from qflock.cli.experiments import report, sweep
from qflock.cli.study import study

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(qflock.__version__)
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Value-based reinforcement learning on one actor-learner pipeline.

    Exit status: 0 done, 2 bad input, 1 failed.
    """
    atexit.register(_collect_once)


def _collect_once() -> None:
    """As it exits, Python would search torch's objects again and again, for most of a second."""
    if "triton" not in sys.modules:  # It would list all that is left as leaks.
        gc.collect()
        gc.freeze()


@app.command()
def train(
    target: OptionalTarget = None,
    algo: Algo = None,
    preset: Preset = None,
    steps: Steps = None,
    seed: Seed = None,
    actors: Actors = None,
    until_return: Until = None,
    data: Data = None,
    start_from: StartFrom = None,
    redis: Redis = None,
    ray_address: RayAddress = None,
    metrics_port: MetricsPort = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run directory; by default under runs/.")] = None,
    quiet: Quiet = False,
) -> None:
    """Train a policy."""
    with reporting(out):
        numbers = {"steps": steps, "seed": seed, "actors": actors, "until_return": until_return}
        settings = gathered(
            assignments,
            numbers | {"metrics_port": metrics_port},
            algo=algo,
            preset=preset,
            data=data,
            start_from=start_from,
            redis=redis,
            ray_address=ray_address,
        )
        print_outcome(qflock.train(target, out=out, quiet=quiet, **settings))


@app.command()
def resume(
    directory: Directory,
    steps: Annotated[str | None, Option(metavar="N", help="The new total.")] = None,
    actors: Actors = None,
    until_return: Until = None,
    redis: Redis = None,
    ray_address: RayAddress = None,
    metrics_port: MetricsPort = None,
    assignments: Assignments = None,
    quiet: Quiet = False,
) -> None:
    """Carry a run on from its last checkpoint."""
    with reporting(directory):
        numbers = {
            "steps": steps,
            "actors": actors,
            "until_return": until_return,
            "metrics_port": metrics_port,
        }
        print_outcome(
            qflock.resume(
                directory, quiet=quiet, **gathered(assignments, numbers, redis=redis, ray_address=ray_address)
            )
        )


@app.command("eval")
def evaluate(
    directory: Directory,
    episodes: Annotated[str | None, Option(metavar="N", help="By default, as in the run's evaluations.")] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    video: Annotated[Path | None, Option(metavar="FILE", help="Film the first episode: .mp4, .webm or .gif.")] = None,
) -> None:
    """Score a run's saved policy on fresh seeds."""
    with reporting(directory), redirect_stdout(sys.stderr):  # An environment's prints stay out of the JSON.
        settings = gathered(assignments, {"seed": seed})
        returns = qflock.evaluate(directory, number("episodes", episodes), video=video, **settings)
    mean, spread = statistics.fmean(returns), statistics.pstdev(returns)
    if as_json:
        print(json.dumps({"mean_return": mean, "std_return": spread, "returns": returns}))
    else:
        print(
            f"Mean return {mean:.2f} over {len(returns)} episodes "
            f"(standard deviation {spread:.2f}, from {min(returns):g} to {max(returns):g})."
        )


@app.command()
def export(
    directory: Directory,
    onnx: Annotated[Path | None, Option(metavar="FILE", help="The policy: observations in, Q-values out.")] = None,
    rllib: Annotated[Path | None, Option(metavar="DIR", help="The experience, as RLlib's offline episodes.")] = None,
) -> None:
    """Write a run's policy or experience in another tool's format."""
    with reporting(directory):
        if not (onnx or rllib):
            raise qflock.BadInput("say what to write: --onnx FILE, or --rllib DIR")
        if onnx:
            gap = qflock.export_onnx(directory, onnx)
            print(f"Wrote {onnx}. In ONNX Runtime its values were within {gap:.1g} of the policy's.")
        if rllib:
            episodes, steps = qflock.export_rllib(directory, rllib)
            print(f"Wrote {episodes:,} episodes, with {steps:,} steps, to {rllib}.")


app.command()(sweep)
app.command()(report)
app.command()(study)
app.add_typer(serve.app, name="serve")
app.command()(serve.status)
app.command()(serve.health)
