"""Runs a container's command without a container engine: as its user, on a read-only root that has its mounts.

The root is put together from this machine's programs. If QFLOCK_TEST_IMAGE names the mounted files of a built image,
the qflock roles run on those instead.
"""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from deploy_tools import TOOLS
from support import ROOT, eventually

IMAGE = os.environ.get("QFLOCK_TEST_IMAGE")


def _instructions(name):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    return [line.removeprefix(f"{name} ") for line in lines if line.startswith(f"{name} ")]


def _image_root():
    folders = [path for path in Path(IMAGE).iterdir() if path.name not in ("dev", "proc", "tmp")]
    return [(path, f"/{path.name}", True) for path in folders] + [("/etc/hosts", "/etc/hosts", True)]


def _borrowed_root():
    needed = ["/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix, TOOLS.resolve().parent]
    needed += [path for path in sys.path if Path(path).name in ("site-packages", "services")]
    return [(path, path, True) for path in needed if Path(path).exists()] + [(ROOT / "deploy/jobs", "/jobs", True)]


@dataclass
class Container:
    image: str
    entrypoint: list[str] | None
    arguments: list[str]
    env: dict[str, str]
    user: str
    mounts: list[tuple[Path, str, bool]]  # Source, target, and whether it is read-only.
    probes: list[list[str]]

    @property
    def ours(self):
        return self.image.startswith("qflock:")

    def command(self):
        sandbox = [TOOLS / "bwrap", "--die-with-parent", "--unshare-pid", "--proc", "/proc", "--dev", "/dev"]
        sandbox += ["--perms", "1777", "--tmpfs", "/tmp", "--chmod", "1777", "/dev/shm"]
        mounts = (_image_root() if self.ours and IMAGE else _borrowed_root()) + self.mounts
        for source, target, read_only in sorted(mounts, key=lambda mount: len(Path(mount[1]).parts)):
            for parent in reversed(Path(target).parents[:-1]):
                sandbox += ["--dir", parent]  # Left to make them, bwrap would shut other users out.
            sandbox += ["--ro-bind" if read_only else "--bind", source, target]
        sandbox += ["--remount-ro", "/", "--chdir", _instructions("WORKDIR")[-1] if self.ours else "/"]
        entrypoint = self.entrypoint or json.loads(_instructions("ENTRYPOINT")[-1])
        return [*sandbox, *self.as_user(*entrypoint, *self.arguments)]

    def as_user(self, *command):
        env = dict(pair.split("=") for line in _instructions("ENV") for pair in shlex.split(line)) if self.ours else {}
        if self.ours and IMAGE:
            env["PATH"] = env["PATH"].replace("$PATH", os.defpath)
        else:
            env["PATH"] = f"{Path(sys.executable).parent}:{TOOLS.resolve()}:{os.defpath}"
        uid, gid = self.user.split(":")
        user = ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
        return [*user, "/usr/bin/env", "-i", *map("=".join, (env | self.env).items()), *command]


class Running:
    def __init__(self, container, host, log):
        self.container, self.host = container, host
        with log.open("w") as output:
            self.process = subprocess.Popen(host.command(*container.command()), stdout=output, stderr=output)
        eventually(lambda: self.processes() or self.process.poll() is not None)

    def execute(self, *command):
        """Run another command in the container."""
        enter = ["nsenter", f"--target={self.processes()[0].pid}", "--net", "--mount", "--pid", "--root", "--wd"]
        return subprocess.run([*enter, *self.container.as_user(*command)], capture_output=True, text=True, timeout=600)

    def healthy(self):
        return all(self.execute(*probe).returncode == 0 for probe in self.container.probes)

    def processes(self):
        """The container's own, without the two of bwrap. The first is its command."""
        return [each for init in psutil.Process(self.process.pid).children() for each in init.children(recursive=True)]

    def stop(self):
        self.processes()[0].terminate()
        return self.process.wait(120)


@contextmanager
def running(container, host, log):
    started = Running(container, host, log)
    try:
        yield started
    finally:
        started.process.kill()
        started.process.wait()
        print(f"--- {log.stem}\n{log.read_text()[-3000:]}")
