"""The memory of one actor container of docker-compose.yml, at work. It needs root, for network namespaces."""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from harness import machine

from deploy_stack import clone_into, from_compose, up

CASES = {
    "Pong, one process": {},
    "Pong, two Ray actors": {"QFLOCK_RAY_ACTORS": "2"},
    "CartPole, Sarsa, one process": {"QFLOCK_JOB": "cartpole-sarsa"},
}


def mebibytes(variables: dict[str, str]) -> tuple[int, int]:
    """What the container would hold if it were alone on its machine, and what of that it could not share."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        clone = clone_into(Path(folder))
        with up(from_compose(clone, **variables), clone) as stack:
            stack.until(lambda: stack.query("qflock_replay_steps_total > 10000"), 600)
            maps = [each for process in stack.running["actor"].processes() for each in process.memory_maps()]
    files: dict[str, int] = {}
    for each in maps:  # Processes that map one file share its pages.
        files[each.path] = max(files.get(each.path, 0), each.rss - each.anonymous)
    own = sum(each.anonymous for each in maps)
    return (own + sum(files.values())) >> 20, own >> 20


if __name__ == "__main__":
    print(f"{machine()}\n\n| Actor container | Resident, MiB | Of which its own |\n|---|---|---|")
    for name, variables in CASES.items():
        print("| {} | {:,} | {:,} |".format(name, *mebibytes(variables)), flush=True)
