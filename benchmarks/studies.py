"""How long each study takes at its full size, through the command. Name some to time only those.

The folders are kept under runs/studies/, so the figures in docs/figures/studies/ can be copied from there.
"""

import os
import resource
import subprocess
import sys
import time

from harness import QFLOCK, ROOT, machine

from qflock.studies import STUDIES


def cpu_seconds() -> float:
    """Of the finished children, with the workers that they waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    print(f"{machine()}\n\n| Study | Seconds | CPU seconds | Load average at its end |\n|---|---|---|---|")
    for name in sys.argv[1:] or [name for name in STUDIES if name != "dqn-ablation"]:
        started, spent = time.perf_counter(), cpu_seconds()
        command = [QFLOCK, "study", name, "--quiet", "--out", ROOT / "runs/studies" / name]
        subprocess.run(command, check=True, stdout=sys.stderr)
        figures = f"{time.perf_counter() - started:.0f} | {cpu_seconds() - spent:.0f} | {os.getloadavg()[0]:.1f}"
        print(f"| `{name}` | {figures} |", flush=True)
