"""Wherever its writing is cut off, a run directory resumes."""

import json
import sys

import pytest

import qflock
from qflock.store.directory import RunDirectory
from support import command, unsharing

JOB = {"steps": 1536, "checkpoint": {"every_steps": 512}, "log_every_steps": 512, "envs_per_actor": 16}
FILE_CALLS = {"open", "write", "flush", "__exit__", "close", "truncate", "replace", "unlink", "mkdir", "fsync"}


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in sorted(folder.rglob("*"))}


def states_on_disk(folder, work):
    """Each state that a kill could leave: after every call that touches a file, and halfway through each write."""
    states = [{}]

    def watch(frame, event, function):
        if event == "c_return" and function.__name__ in FILE_CALLS and (now := contents(folder)) != states[-1]:
            for name, data in now.items():
                if data and name in states[-1] and data != (old := states[-1][name]) and data.startswith(old):
                    states.append(now | {name: data[: (len(old) + len(data)) // 2]})
                    break
            states.append(now)

    sys.setprofile(watch)
    try:
        work()
    finally:
        sys.setprofile(None)
    return states


def assert_whole(folder):
    run = RunDirectory(folder)
    assert run.summary()["steps"] == sum(chunk.steps for chunk in run.chunks(run.latest_checkpoint().segments)) == 1536
    assert [row["steps"] for row in run.metrics()] == [512, 1024, 1536]
    assert qflock.load(folder).value(0) > 0
    assert [path.name for path in folder.rglob(".*")] in ([], [".lock"])


@pytest.mark.parametrize("algo", ["q-learning", pytest.param("dqn", marks=pytest.mark.full)])
def test_a_kill_at_any_point_leaves_a_run_that_resumes(train, tmp_path, algo):
    job = JOB | {"algo": algo}
    train("probes:Loop-v0", **job)  # So that imports and compiling are not watched.
    states = states_on_disk(tmp_path / "run", lambda: train("probes:Loop-v0", out=tmp_path / "run", **job))
    assert len(states) > 50
    for number, state in enumerate(states):
        (folder := tmp_path / str(number)).mkdir()
        for name, data in state.items():
            (folder / name).mkdir() if data is False else (folder / name).write_bytes(data)
        if (folder / "config.yaml").exists():
            qflock.resume(folder, quiet=True)
        else:  # It had not begun, so the same command starts it.
            train("probes:Loop-v0", out=folder, **job)
        assert_whole(folder)


def test_steps_that_a_kill_took_are_counted(train, tmp_path, caplog):
    def copy(progress):
        if progress.steps == 1024:
            for name, data in contents(tmp_path / "run").items():
                (tmp_path / "killed" / name).parent.mkdir(exist_ok=True)
                data is False or (tmp_path / "killed" / name).write_bytes(data)

    train("probes:Loop-v0", algo="q-learning", out=tmp_path / "run", callback=copy, **JOB)
    assert qflock.resume(tmp_path / "killed", quiet=True).summary["lost_steps"] == 512
    assert "512 steps past the last checkpoint are lost" in caplog.text


FILLING_THE_DISK = """
import json, os, shutil, subprocess, sys
import qflock

job, errors = json.loads(sys.argv[1]) | {"algo": "q-learning", "eval": {"episodes": 0}, "quiet": True}, []
for pages in range(1, 100):
    os.mkdir("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={4 * pages}k", "tmpfs", "disk"], check=True)
    os.mkdir("disk/lost+found")
    try:
        qflock.train("probes:Loop-v0", out="disk", **job)
        break
    except qflock.RunFailed as error:
        errors.append(str(error))
    subprocess.run(["mount", "-o", "remount,size=8m", "disk"], check=True)
    if os.path.exists("disk/run.json"):
        qflock.resume("disk", quiet=True)
    else:
        qflock.train("probes:Loop-v0", out="disk", **job)
    shutil.copytree("disk", f"after-{pages}")
    subprocess.run(["umount", "disk"], check=True)
    os.rmdir("disk")
print(json.dumps(errors))
"""


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(tmp_path):
    """The disk is one page larger each time, so that each write in turn is the one to fail."""
    done = command("-c", FILLING_THE_DISK, json.dumps(JOB), cwd=tmp_path, program=[*unsharing(), sys.executable])
    assert done.returncode == 0, done.stderr
    errors = json.loads(done.stdout)
    assert len(errors) > 8
    assert all("cannot write to" in error and "No space left on device" in error for error in errors), errors
    for folder in tmp_path.glob("after-*"):
        assert_whole(folder)


@pytest.mark.parametrize("damage", ["empty", "half", "header", "zeros"])
def test_any_damage_to_the_newest_checkpoint_falls_back_on_the_one_before(train, caplog, damage):
    run = train("probes:Loop-v0", algo="q-learning", **JOB)
    newest = run.directory / "checkpoints/000000001536.safetensors"
    data = newest.read_bytes()
    header = data.replace(b'steps\\": 1536', b'steps\\": 1537')
    newest.write_bytes(
        {"empty": b"", "half": data[: len(data) // 2], "header": header, "zeros": bytes(len(data))}[damage]
    )
    (run.directory / "summary.json").unlink()
    assert qflock.resume(run, quiet=True).summary["lost_steps"] == 512
    assert f"{newest} is damaged" in caplog.text
    assert_whole(run.directory)
