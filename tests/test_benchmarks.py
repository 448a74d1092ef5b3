"""The benchmarks' bookkeeping, on made-up figures. No speed is asserted."""

import json
import sys

import pytest

from support import ROOT, command, eventually, start, survivors

sys.path.append(str(ROOT / "benchmarks"))
import report
from figures import Row, Target, load, measure


def speeds(*values):
    return lambda repeat: values[repeat]


def races(*seconds):
    """A negative time is that of a seed that gave up."""
    return lambda seed: {"value": abs(seconds[seed]), "reached": seconds[seed] > 0}


def test_the_page_gives_ratios_and_names_what_was_missed(tmp_path):
    rates = {"slow": speeds(50, 50, 50), "fast": speeds(90, 100, 200), "ours": speeds(240, 250, 300)}
    times = {"peer": races(20, -50, -50), "ours": races(10, 20, -15)}
    rate_targets = [Target("Twice", "ours", 2, ["slow", "fast"]), Target("Thrice", "ours", 3, ["slow", "fast"])]
    time_targets = [
        Target("Half", "ours", 2, ["peer"]),
        Target("A third", "ours", 3, ["peer"]),
        Target("Always", "ours", figure=lambda _: 100, every_seed=True),
    ]
    rows = [
        Row("rate", "steps a second", "A note.", rates, rate_targets),
        Row("race", "seconds", "", times, time_targets, timed=True),
        Row("other", "seconds", "", {}, [Target("Other", "ours")]),
    ]
    page, file = tmp_path / "page.md", tmp_path / "figures.json"
    blocks = [f"\nold {name}\n".join(report.marks(name)) for name in ("targets", "rate", "race", "other")]
    page.write_text("\nProse.\n".join(blocks))
    for row in rows[:2]:
        measure(row, "an abacus", file)
    report.write(page, rows, load(file))

    text = page.read_text()
    for expected in (
        "| Twice, steps a second | 250 (240–300) | fast: 100 (90.0–200) | 2.50× | 2× | Met |",
        "| 2.50× | 3× | **Missed** |",
        "| peer: over 50.0 (20.0–50.0), 2 of 3 not reached | over 2.50× | 2× | Met |",
        "| over 2.50× | 3× | **Not shown: the peer gave up too soon** |",
        "| 5.00× | 1× | **Missed: a seed failed** |",
        "| Other |  |  |  | 1× | Not measured |",
        "10.0; 20.0; 15.0 (**not reached**)",
        "on an abacus.",
        "old other",
    ):
        assert expected in text
    assert (text.count("Prose."), text.count("old ")) == (3, 1)
    assert (tmp_path / report.PLOT).read_bytes().startswith(b"\x89PNG")
    report.write(page, rows, load(file))
    assert page.read_text() == text


def test_an_interrupted_row_keeps_its_runs_and_its_old_figures(tmp_path):
    def values_after(*values):
        measure(Row("row", "", "", {"ours": speeds(*values)}, []), "", file)
        return [run["value"] for run in load(file)["row"]["runs"]["ours"]]

    file = tmp_path / "figures.json"
    assert values_after(1, 2, 3) == [1, 2, 3]
    old = load(file)["row"]
    with pytest.raises(IndexError):
        values_after(4, 5)
    assert load(file)["row"] == old
    assert values_after(7, 8, 9) == [4, 5, 9]


@pytest.mark.full
def test_the_gpu_script_carries_on_after_a_kill(tmp_path):
    arguments = [ROOT / "benchmarks/gpu.py", "batch32", "pong", "--device", "cpu", "--tiny", "--out", tmp_path]
    race, file = tmp_path / "pong-0", tmp_path / "figures.json"

    def has_trained():
        return any(int(path.stem) for path in race.glob("run/checkpoints/[0-9]*.safetensors"))

    with start(*arguments, cwd=tmp_path, program=[sys.executable]) as first:
        try:
            eventually(lambda: has_trained() or first.poll() is not None, 300)
            assert first.poll() is None, first.stderr.read()
        finally:
            first.kill()
    eventually(lambda: not survivors(race))
    kept, spent, identity = load(file), load(race / "clock.json")["seconds"], (race / "run/run.json").read_text()
    assert "pong" not in kept
    assert spent > 0
    (race / "clock.json").write_text(json.dumps({"seconds": 100}))  # far more than a start takes, and within the limit

    done = command(*arguments, cwd=tmp_path, program=[sys.executable])
    assert done.returncode == 0, done.stderr
    assert load(file)["batch32"] == kept["batch32"]
    assert (race / "run/run.json").read_text() == identity
    (run,) = load(file)["pong"]["runs"]["qflock"]
    assert (run["steps"], run["reached"]) == (320, False)
    assert run["value"] > 100
    assert "Missed: a seed failed" in (tmp_path / "report.md").read_text()
