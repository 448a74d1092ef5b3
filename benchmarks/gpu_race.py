"""Times a job of plain served processes, without Ray or Redis. If it is cut off, the next call carries it on."""

import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from figures import Run, load, save
from harness import QFLOCK, Fleet
from race import outcome

TIED = ("setpriv", "--pdeathsig", "KILL", QFLOCK)  # The roles die with this process, however it dies.


def served_race(folder: Path, arguments: list[str], actors: int, limit_seconds: float) -> Run:
    """The time is summed over the starts, so it includes each start-up, and the training that a cut undid."""
    clock = folder / "clock.json"
    spent = load(clock).get("seconds", 0.0)
    launched = time.monotonic() - spent
    save(clock, {"seconds": spent})
    with closing(Fleet(folder, None)) as fleet:
        fleet.start("replay", "--redis", "", program=TIED)
        learner = fleet.start("learner", *arguments, "--set", f"actors={actors}", program=TIED)
        for number in range(actors):
            fleet.start(f"actor{number}", program=TIED)
        while learner.poll() is None and spent < limit_seconds:
            for role, process in fleet.processes.items():
                assert not process.poll(), fleet.log(role)
            with suppress(subprocess.TimeoutExpired):
                learner.wait(0.5)
            save(clock, {"seconds": (spent := time.monotonic() - launched)})
        assert not learner.returncode, fleet.log("learner")
        if learner.returncode == 0:
            return outcome(fleet.run.path, spent)
        last = fleet.status()
        return {"value": spent, "reached": False, "steps": last.get("steps"), "score": last.get("eval_return")}
