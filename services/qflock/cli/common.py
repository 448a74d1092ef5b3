"""What the commands share: options, the way from flags to settings, and the way from errors to an exit status."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import qflock

TARGET_HELP = "A Gymnasium id, module:Id, or a YAML file of settings."

# Numbers are taken as text and read as YAML, so that `1e6` means the same here as in a file.
Directory = Annotated[Path, Argument(metavar="DIR", help="A run directory.")]
Target = Annotated[str, Argument(metavar="TARGET", help=TARGET_HELP)]
OptionalTarget = Annotated[str | None, Argument(metavar="[TARGET]", help=TARGET_HELP)]
Algo = Annotated[
    str | None, Option(metavar="NAME", help="The method: dqn, sarsa, td, lstd, lspi and more; see docs/methods.md.")
]
Preset = Annotated[
    str | None, Option(metavar="NAME", help="A published agent: nature, rainbow or apex; or quick, for images.")
]
Data = Annotated[str | None, Option(metavar="RUN", help="Learn from this run's experience, and collect none.")]
StartFrom = Annotated[str | None, Option("--from", metavar="RUN", help="Start from this run's model and weights.")]
Steps = Annotated[str | None, Option(metavar="N", help="Agent actions to collect.")]
Actors = Annotated[str | None, Option(metavar="K", help="Ray actors; 0 for lock-step in one process.")]
Seed = Annotated[str | None, Option(metavar="S", help="Decides every random stream.")]
Until = Annotated[str | None, Option(metavar="R", help="Stop once a greedy snapshot averages this return.")]
Redis = Annotated[str | None, Option(metavar="URL", help="Keep the replay log in this Redis.")]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Place the actors on this Ray cluster: HOST:PORT, or auto.")
]
MetricsPort = Annotated[
    str | None,
    Option(metavar="PORT", help="Serve Prometheus metrics here, and the replay service's on the next."),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, such as replay.capacity=1e5.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


def number(key: str, text: str | None) -> Any:
    from qflock.settings.reading import from_assignment

    return None if text is None else from_assignment(f"{key}={text}")[key]


def gathered(assignments: list[str] | None, numbers: dict[str, str | None], **plain: object) -> dict[str, Any]:
    from qflock.settings.reading import from_assignment, merge
    from qflock.settings.schema import refuse_unknown

    flags = {key: number(key, text) for key, text in numbers.items() if text is not None}
    given = {key: value for key, value in plain.items() if value is not None}
    settings = merge(*map(from_assignment, assignments or []), flags, given)
    refuse_unknown(settings)  # Such as `out`, which would be taken for the function's own argument.
    return settings


@contextmanager
def reporting(run: Path | None, advice: str = "`qflock resume DIR` carries a run on") -> Iterator[None]:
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
        print(f"qflock: interrupted; {advice}", file=sys.stderr)
        raise typer.Exit(128 + getattr(interrupt, "number", signal.SIGINT)) from None


def print_outcome(run: "qflock.Run") -> None:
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
