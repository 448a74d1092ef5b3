"""`--ray-address`, against a real cluster of two nodes in network namespaces that have no route out."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from fleet import job_arguments
from network import needs_namespaces, network
from qflock import status
from qflock.launch.local_ray import make_scratch
from qflock.store.directory import RunDirectory
from redis_server import free_port
from support import QFLOCK, TESTS, command, eventually, finish, start, survivors

RAY = Path(sys.executable).with_name("ray")
TOKEN = secrets.token_hex(32)


def kill_tree(pid):
    with suppress(psutil.Error):
        for process in [parent := psutil.Process(pid), *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


def variables(scratch):
    return {"HOME": str(scratch), "RAY_TMPDIR": str(scratch), "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": TOKEN}


def start_node(stack, host, scratch, *options):
    """With the settings by which `start_ray` keeps Ray from looking for cloud metadata."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    environment = os.environ | variables(scratch) | {"PYTHONPATH": str(TESTS), "RAY_health_check_period_ms": "500"}
    small = ["--num-cpus", 2, "--object-store-memory", 80 << 20, "--plasma-directory", scratch]
    line = host.command(RAY, "start", "--block", "--node-ip-address", host.ip, *small, *options)
    log = scratch / f"{host.ip}.log"
    node = stack.enter_context(subprocess.Popen(line, env=environment, stdout=log.open("w"), stderr=subprocess.STDOUT))
    stack.callback(kill_tree, node.pid)
    eventually(lambda: node.poll() is not None or "--block" in log.read_text())
    assert node.poll() is None, log.read_text()
    return psutil.Process(node.pid)


def actors_on(node, name="RayActor"):
    return sum(process.name().startswith(f"ray::{name}") for process in node.children(recursive=True))


@needs_namespaces
@pytest.mark.parametrize("to_the_end", [False, pytest.param(True, marks=pytest.mark.full)])
def test_actors_land_on_both_nodes_and_the_run_outlives_the_worker_node(tmp_path, to_the_end):
    with network("head", "worker") as hosts, ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch := make_scratch(), ignore_errors=True)
        address = f"{hosts['head'].ip}:6379"
        head = start_node(stack, hosts["head"], scratch, "--head", "--include-dashboard=false", "--temp-dir", scratch)
        worker = start_node(stack, hosts["worker"], scratch, "--address", address)

        program, env = hosts["head"].command(QFLOCK, cwd=tmp_path), variables(scratch)
        job = [*job_arguments(), "--actors", 2, "--ray-address", address, "--out", "run"]
        launcher = start("train", *job, cwd=tmp_path, program=program, env=env)
        stack.callback(launcher.kill)

        def now():
            assert launcher.poll() is None, finish(launcher).stderr
            return status.of_directory(tmp_path / "run") if (tmp_path / "run/metrics.jsonl").exists() else {}

        eventually(lambda: now().get("actors") == 2)
        assert (actors_on(head), actors_on(worker)) == (1, 1)
        kill_tree(worker.pid)
        eventually(lambda: now()["actors"] == 1)
        eventually(lambda: now()["actors"] == 2)
        assert (actors_on(head), now()["lost_steps"]) == (2, 0)

        launcher.terminate()
        assert finish(launcher).returncode == 143
        eventually(lambda: not actors_on(head))
        if not to_the_end:
            return

        total = status.of_directory(tmp_path / "run")["steps"] + 500
        more = ["--steps", total, "--actors", 3, "--ray-address", address]
        done = command("resume", "run", *more, cwd=tmp_path, program=program, env=env)
        assert done.returncode == 0, done.stderr
        assert "3 actors need a CPU each, and the Ray cluster has 2" in done.stderr
        assert address not in (tmp_path / "run/config.yaml").read_text()

        launcher = start("resume", "run", *more, "--steps", 10**9, cwd=tmp_path, program=program, env=env)
        stack.callback(launcher.kill)
        eventually(lambda: now()["steps"] > total + 200)
        kill_tree(head.pid)
        done = finish(launcher)
        assert (done.returncode, f"cannot reach {address}" in done.stderr) == (1, True), done.stderr


@needs_namespaces
@pytest.mark.full
def test_a_sweep_uses_the_nodes_that_share_its_folder_and_ends_with_its_command(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, time, probes, ray\n"
        "class Placed(probes.TwoStates):\n"
        "    def step(self, action):\n"
        "        pathlib.Path('on-' + ray.util.get_node_ip_address()).touch()\n"
        "        while pathlib.Path('hold').exists():\n"
        "            time.sleep(0.05)\n"
        "        return super().step(action)\n"
    )
    (hold := tmp_path / "hold").touch()
    (tmp_path / "private").mkdir()
    with network("head", "worker") as hosts, ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch := make_scratch(), ignore_errors=True)
        hosts["worker"].run(f"mount -t tmpfs tmpfs {tmp_path / 'private'}")
        address = f"{hosts['head'].ip}:6379"
        head = start_node(stack, hosts["head"], scratch, "--head", "--include-dashboard=false", "--temp-dir", scratch)
        worker = start_node(stack, hosts["worker"], scratch, "--address", address)
        where = {"cwd": tmp_path, "program": hosts["head"].command(QFLOCK, cwd=tmp_path), "env": variables(scratch)}
        job = ["sweep", "mine:Placed", "--algo", "sarsa", "--steps", 100, "--grid", "gamma=[0.5,0.9]", "--seeds", 2]
        job += ["--set", "eval.episodes=0", "--ray-address", address, "--out"]

        def used():
            return {path.name.removeprefix("on-") for path in tmp_path.glob("on-*")}

        def finished(out):
            return [RunDirectory(run).summary()["status"] for run in tmp_path.glob(f"{out}/*/seed-*")]

        launcher = start(*job, "shared", **where)
        stack.callback(launcher.kill)
        eventually(lambda: len(used()) == 2 or launcher.poll() is not None)
        assert used() == {host.ip for host in hosts.values()}, finish(launcher).stderr
        assert min(actors_on(node, "_attempt") for node in (head, worker)) > 0
        launcher.kill()
        finish(launcher)
        eventually(lambda: not survivors(tmp_path))
        hold.unlink()
        done = command(*job, "shared", **where)
        assert (done.returncode, finished("shared")) == (0, ["finished"] * 4), done.stderr

        (tmp_path / f"on-{hosts['worker'].ip}").unlink()
        done = command(*job, "private/out", **where)
        assert (done.returncode, finished("private/out")) == (0, ["finished"] * 4), done.stderr
        assert f"The node {hosts['worker'].ip} cannot see" in done.stderr
        assert used() == {hosts["head"].ip}


@pytest.mark.parametrize(
    ("address", "code", "cause"), [("127.0.0.1:{}", 1, "cannot reach"), ("ray://a", 2, "HOST:PORT")]
)
def test_a_cluster_that_is_not_there_is_named(tmp_path, address, code, cause):
    done = command(
        "train", "probes:Loop-v0", "--algo", "td", "--ray-address", address.format(free_port()), cwd=tmp_path
    )
    assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
    assert not list(tmp_path.iterdir())
