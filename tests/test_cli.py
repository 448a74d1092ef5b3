import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from redis_server import free_port
from support import QFLOCK, command, scrape


def test_help_imports_nothing_heavy(tmp_path):
    done = command("--help", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(name in done.stdout for name in ("train", "resume", "eval"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "torch", "ray", "gymnasium", "pydantic", "grpc"}


def test_train_resume_and_eval(tmp_path):
    trained = command("train", "probes:Mask-v0", "--steps", 500, "--actors", 0, "--out", "a [b]", cwd=tmp_path)
    assert "Score: mean return -2.00" in trained.stdout
    assert re.search(r"^500/500  return -2  [\d,]+ steps/s  scoring the policy$", trained.stderr, re.M)
    assert "a [b]" in trained.stderr
    assert "\x1b" not in trained.stderr

    assert "Trained for 1,000 steps" in command("resume", "a [b]", "--steps", "1e3", cwd=tmp_path).stdout
    scored = json.loads(command("eval", "a [b]", "--episodes", 3, "--json", cwd=tmp_path).stdout)
    assert (scored["mean_return"], scored["returns"]) == (-2, [-2, -2, -2])
    assert command("eval", "absent", cwd=tmp_path).returncode == 2


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    arguments = [QFLOCK, "train", "CartPole-v1", "--steps", "2000", "--actors", "0"]
    surroundings = os.environ | {"TERM": "xterm", "COLUMNS": "110", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=theirs, stderr=theirs, env=surroundings):
        os.close(theirs)
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert re.search(r"━+\S* +2,000/2,000  return [\d.]+ .* steps/s  scoring the policy", shown.decode())


def test_a_run_directory_is_never_on_the_import_path(train, tmp_path):
    run = train("probes:Loop-v0", steps=16)
    (run.directory / "planted.py").write_text("open('ran', 'w')")
    done = command("eval", ".", "--set", "env=planted:Loop-v0", cwd=run.directory)
    assert "cannot import 'planted'" in done.stderr
    assert not (run.directory / "ran").exists()


def test_the_learner_and_the_replay_service_export_metrics(train):
    port, pages = free_port(), {}

    def look(progress):
        if progress.steps == 2048:
            pages.update(row=progress.metrics, learner=scrape(port), replay=scrape(port + 1))

    train("CartPole-v1", steps=2048, actors=1, metrics_port=port, callback=look)
    row, learner, replay = pages["row"], pages["learner"], pages["replay"]
    for name in ("steps", "updates", "samples", "episodes"):
        assert learner[f"qflock_{name}_total",] == row[name] > 0
    for name in ("loss", "q_mean", "epsilon", "episode_return", "replay_size", "actors", "policy_lag"):
        assert learner[f"qflock_{name}",] == pytest.approx(row[name])
    assert learner["qflock_stage_seconds_total", "actor", "stepping"] > 0
    assert (replay["qflock_replay_steps_total",], replay["qflock_replay_chunks_total",]) == (2048, 8)
    assert all(name.startswith("qflock_") for name, *_ in [*learner, *replay])
