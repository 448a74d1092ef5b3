"""The `qflock` command. It imports the rest only once a command runs, so that help is instant."""

import json
import signal
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import qflock

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

# Numbers are taken as text and read as YAML, so that `1e6` means the same here as in a file.
Directory = Annotated[Path, Argument(metavar="DIR", help="A run directory.")]
Actors = Annotated[str | None, Option(metavar="K", help="Ray actors; 0 for lock-step in one process.")]
Seed = Annotated[str | None, Option(metavar="S", help="Decides every random stream.")]
Until = Annotated[str | None, Option(metavar="R", help="Stop once a greedy snapshot averages this return.")]
Redis = Annotated[str | None, Option(metavar="URL", help="Keep the replay log in this Redis.")]
MetricsPort = Annotated[
    str | None,
    Option(metavar="PORT", help="Serve Prometheus metrics here, and the replay service's on the next."),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, such as replay.capacity=1e5.")
]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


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


@app.command()
def train(
    target: Annotated[str, Argument(metavar="TARGET", help="A Gymnasium id, module:Id, or a YAML file of settings.")],
    algo: Annotated[
        str | None,
        Option(metavar="NAME", help="The method: dqn, sarsa, td, lstd, lspi and more; see docs/methods.md."),
    ] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="A published agent: nature.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Agent actions to collect.")] = None,
    seed: Seed = None,
    actors: Actors = None,
    until_return: Until = None,
    redis: Redis = None,
    metrics_port: MetricsPort = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run directory; by default under runs/.")] = None,
    quiet: Quiet = False,
) -> None:
    """Train a policy."""
    with _reporting(out):
        numbers = {"steps": steps, "seed": seed, "actors": actors, "until_return": until_return}
        settings = _settings(
            assignments, numbers | {"metrics_port": metrics_port}, algo=algo, preset=preset, redis=redis
        )
        _print_outcome(qflock.train(target, out=out, quiet=quiet, **settings))


@app.command()
def resume(
    directory: Directory,
    steps: Annotated[str | None, Option(metavar="N", help="The new total.")] = None,
    actors: Actors = None,
    until_return: Until = None,
    redis: Redis = None,
    metrics_port: MetricsPort = None,
    assignments: Assignments = None,
    quiet: Quiet = False,
) -> None:
    """Carry a run on from its last checkpoint."""
    with _reporting(directory):
        numbers = {
            "steps": steps,
            "actors": actors,
            "until_return": until_return,
            "metrics_port": metrics_port,
        }
        _print_outcome(qflock.resume(directory, quiet=quiet, **_settings(assignments, numbers, redis=redis)))


@app.command("eval")
def evaluate(
    directory: Directory,
    episodes: Annotated[str | None, Option(metavar="N", help="By default, as in the run's evaluations.")] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score a run's saved policy on fresh seeds."""
    with _reporting(directory), redirect_stdout(sys.stderr):  # An environment's prints stay out of the JSON.
        returns = qflock.evaluate(directory, _number("episodes", episodes), **_settings(assignments, {"seed": seed}))
    mean, spread = statistics.fmean(returns), statistics.pstdev(returns)
    if as_json:
        print(json.dumps({"mean_return": mean, "std_return": spread, "returns": returns}))
    else:
        print(
            f"Mean return {mean:.2f} over {len(returns)} episodes "
            f"(standard deviation {spread:.2f}, from {min(returns):g} to {max(returns):g})."
        )


def _number(key: str, text: str | None) -> Any:
    from qflock.settings.reading import from_assignment

    return None if text is None else from_assignment(f"{key}={text}")[key]


def _settings(assignments: list[str] | None, numbers: dict[str, str | None], **texts: str | None) -> dict[str, Any]:
    from qflock.settings.reading import from_assignment, merge
    from qflock.settings.schema import refuse_unknown

    flags = {key: _number(key, text) for key, text in numbers.items() if text is not None}
    given = {key: value for key, value in texts.items() if value is not None}
    settings = merge(*map(from_assignment, assignments or []), flags, given)
    refuse_unknown(settings)  # Such as `out`, which would be taken for the function's own argument.
    return settings


@contextmanager
def _reporting(run: Path | None) -> Iterator[None]:
    """Let `module:Id` find the user's files, and turn errors into a message and an exit status."""
    here = Path.cwd()
    if not (here / "run.json").exists() and not (run and here.is_relative_to(run.resolve())):
        sys.path.append(str(here))
    try:
        yield
    except (qflock.BadInput, qflock.RunFailed, OSError) as error:
        print(f"qflock: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, qflock.BadInput) else 1) from None
    except KeyboardInterrupt as interrupt:
        print("qflock: interrupted; `qflock resume DIR` carries a run on", file=sys.stderr)
        raise typer.Exit(128 + getattr(interrupt, "number", signal.SIGINT)) from None


def _print_outcome(run: "qflock.Run") -> None:
    summary = run.summary
    if summary["status"] == "reached":
        print(f"Reached the target return with the snapshot from step {summary['policy_steps']:,}.")
    elif summary["until_return"] is not None:
        print(f"Did not reach a return of {summary['until_return']:g}.")
    print(f"Trained for {summary['steps']:,} steps in {summary['wall_seconds']:.1f} s.")
    if run.metrics and "value_error" in run.metrics[-1]:
        print(f"RMS error against the true values: {run.metrics[-1]['value_error']:.4g}.")
    if summary["eval_return"] is not None:
        print(f"Score: mean return {summary['eval_return']:.2f} on fresh seeds.")
    print(f"Saved in {run.directory}")
