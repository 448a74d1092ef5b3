"""`qflock study`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qflock
from qflock.cli.common import Assignments, Quiet, Seed, gathered, number, reporting
from qflock.studies import STUDIES

FIVE_GAMES = tuple(f"{game}NoFrameskip-v4" for game in ("Breakout", "Enduro", "Riverraid", "Seaquest", "SpaceInvaders"))


def study(
    name: Annotated[str | None, Argument(metavar="NAME", help="One of those that --list prints.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For results.json and figures; by default under runs/.")
    ] = None,
    seed: Seed = None,
    seeds: Annotated[str | None, Option(metavar="N", help="Runs of each setting.")] = None,
    workers: Annotated[str | None, Option(metavar="K", help="Processes side by side; by default one a core.")] = None,
    envs: Annotated[
        list[str] | None, Option("--env", metavar="ID", help="dqn-ablation: an environment; repeat it for more.")
    ] = None,
    five_games: Annotated[
        bool, Option("--five-games", help="dqn-ablation: Breakout, Enduro, River Raid, Seaquest and Space Invaders.")
    ] = False,
    steps: Annotated[str | None, Option(metavar="N", help="dqn-ablation: agent actions in each run.")] = None,
    assignments: Assignments = None,
    listing: Annotated[bool, Option("--list", help="Print the studies' names.")] = False,
    quiet: Quiet = False,
) -> None:
    """Reproduce a classic experiment, with its figures."""
    if listing:
        print("\n".join(f"{key:14}{shows}" if sys.stdout.isatty() else key for key, shows in STUDIES.items()))
        return
    with reporting(out, "the same command runs the study again, and keeps any DQN runs"):
        if name is None:
            raise qflock.BadInput(f"name a study: {', '.join(STUDIES)}")
        numbers = {"seed": seed, "seeds": seeds, "workers": workers, "steps": steps}
        options: dict[str, Any] = {key: number(key, text) for key, text in numbers.items() if text is not None}
        if name in STUDIES and name != "dqn-ablation" and (envs or five_games or assignments):
            raise qflock.BadInput("--env, --five-games and --set are only for dqn-ablation")
        if envs or five_games:
            options["envs"] = (*FIVE_GAMES * five_games, *(envs or ()))
        if assignments:
            options["settings"] = gathered(assignments, {})
        outcome = qflock.study(name, out=out, quiet=quiet, **options)
    print(f"{outcome.summary}\n\nSaved in {outcome.folder}")
