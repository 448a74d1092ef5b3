"""examples/new_loss, and the classes that the manual gives."""

import csv
import os
import re
import runpy
import shutil
from pathlib import Path

import pytest

from support import QFLOCK, ROOT, command

EXAMPLE = ROOT / "examples/new_loss"


def test_the_example_ends_in_a_report_on_both_losses(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("runs"))
    env = {"STEPS": "1000", "SEEDS": "2", "PATH": f"{Path(QFLOCK).parent}:{os.environ['PATH']}"}
    done = command("--workers", 1, cwd=folder, env=env, program=[folder / "compare.sh"])
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader((folder / "runs/report/runs.csv").read_text().splitlines()))
    assert sorted(row["loss"] for row in rows) == ["hl_gauss:HLGauss"] * 2 + ["squared"] * 2
    assert {row["status"] for row in rows} == {"finished"}
    assert "hl_gauss:HLGauss" in done.stdout
    assert (folder / "runs/report/curves-steps.png").exists()


def test_the_loss_is_short_and_finds_the_right_values(train):
    assert len((EXAMPLE / "hl_gauss.py").read_text().splitlines()) < 30
    loss = runpy.run_path(str(EXAMPLE / "hl_gauss.py"))["HLGauss"]
    settings = {"gamma": 0.9, "steps": 8000, "hidden_sizes": [32], "batch_size": 64, "samples_per_step": 4}
    policy = train("probes:TwoStates-v0", loss=loss, loss_kwargs={"low": 0, "high": 15}, **settings).policy
    assert [policy.value(0), policy.value(1)] == pytest.approx([9, 10], abs=0.1)


def test_the_manuals_classes_work(train):
    """The 0.9 expectile of a reward that is 1 one time in ten solves 0.9 · 0.1 (1 − q) = 0.1 · 0.9 q."""
    mine = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)), mine)
    parts = {"network": mine["Gated"], "loss": mine["Expectile"], "loss_kwargs": {"level": 0.9}}
    assert train("probes:Lottery-v0", steps=5000, **parts).policy.value(0) == pytest.approx(0.5, abs=0.03)
    run = train("probes:BothFlags-v0", algo="td", model="neural", network=mine["Small"], steps=500)
    assert run.policy.value(0) == pytest.approx(1, abs=0.05)
