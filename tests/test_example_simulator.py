"""examples/custom_simulator, by the commands in its README."""

import re
import shutil
import sys
from pathlib import Path

from qflock.store.directory import RunDirectory
from support import ROOT, command


def test_the_served_policy_delivers_and_random_play_does_not(tmp_path):
    folder = tmp_path / "example"
    shutil.copytree(ROOT / "examples/custom_simulator", folder, ignore=shutil.ignore_patterns("runs", "*.onnx"))
    for line in re.search(r"```sh\n(.*?)\n```", (folder / "README.md").read_text(), re.S)[1].splitlines():
        program, *arguments = line.split()
        done = command(*arguments, cwd=folder, program=[Path(sys.executable).with_name(program)])
        assert done.returncode == 0, done.stderr
    print(done.stdout)
    delivered = {name: int(share) for name, share in re.findall(r"(\w+): (\d+)% delivered", done.stdout)}
    assert delivered["served"] >= 90 and delivered["random"] <= 30
    metrics = RunDirectory(folder / "runs/courier").metrics()
    successes = [row["info.is_success"] for row in metrics if "info.is_success" in row]
    assert successes[0] < 0.5 < successes[-1]
