"""The package as it is built, and the bounds between its parts."""

import ast
import filecmp
import subprocess
import sys
import sysconfig
import venv

import pytest

from support import ROOT, command

PACKAGE = ROOT / "services/qflock"


def imports_under(path):
    found = set()
    for file in [path] if path.is_file() else path.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found |= {f"{node.module}.{alias.name}" for alias in node.names}
    assert found
    return found


@pytest.mark.parametrize(
    ("part", "forbidden"),
    [
        ("actor", ["qflock.learner", "qflock.replay", "ray"]),
        ("learner", ["qflock.actor", "qflock.replay", "ray"]),
        ("replay", ["qflock.actor", "qflock.learner", "qflock.methods", "ray", "torch"]),
        (
            "methods",
            ["qflock.actor", "qflock.learner", "qflock.replay", "ray", "grpc", "redis", "prometheus_client"],
        ),
    ],
)
def test_parts_keep_to_themselves(part, forbidden):
    prefixes = tuple(f"{name}." for name in forbidden)
    assert [name for name in imports_under(PACKAGE / part) if f"{name}.".startswith(prefixes)] == []


def test_the_stubs_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/protos.py", tmp_path], check=True)
    names = [path.name for path in (PACKAGE / "v1").glob("*_pb2*")]
    same, _, _ = filecmp.cmpfiles(tmp_path / "qflock/v1", PACKAGE / "v1", names, shallow=False)
    assert sorted(same) == sorted(path.name for path in (tmp_path / "qflock/v1").iterdir()), "run `make protos`"


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_an_installed_copy_trains_outside_the_checkout(tmp_path, source):
    """The copy borrows this environment's libraries, but not its editable qflock."""
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    origin = ROOT if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, origin], check=True)
    subprocess.run([*pip, "--python", home / "bin/python", "install", "--no-deps", *tmp_path.glob("*.whl")], check=True)
    (site,) = home.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    where = command("-c", "import qflock; print(qflock.__file__)", cwd=tmp_path, program=[home / "bin/python"])
    assert where.stdout.startswith(str(site))
    done = command("train", "CartPole-v1", "--steps", 2000, cwd=tmp_path, program=[home / "bin/qflock"])
    assert "Score: mean return" in done.stdout, done.stderr
