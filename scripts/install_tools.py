"""Installs the programs that the tests need into .tools/, without root."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rattler import VirtualPackage, install, solve

TOOLS = Path(__file__).parents[1] / ".tools"
PROGRAMS = [
    "bubblewrap",
    "buf >=1.47",
    "docker-compose >=2.24",
    "etcd >=3.4",
    "kubernetes-client >=1.33",
    "kubernetes-helm >=3.15",
    "kubernetes-server >=1.33",
    "prometheus >=2.34",
    "redis-server >=7",
]


async def install_from_conda_forge() -> None:
    packages = await solve(["conda-forge"], PROGRAMS, virtual_packages=VirtualPackage.detect())
    await install(packages, target_prefix=TOOLS, show_progress=False)


def promtool_from_apt(folder: Path) -> Path:
    """Unpack the distribution's package. Installing it would need root, and would start a server."""
    (folder / "lists/partial").mkdir(parents=True)
    private = ["-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    subprocess.run(["apt-get", *private, "update"], capture_output=True)  # Some sources may be out of reach.
    for package in ("promtool", "prometheus"):  # Before Debian 13, it came with the server.
        fetched = subprocess.run(["apt-get", *private, "download", package], cwd=folder, capture_output=True, text=True)
        if fetched.returncode == 0:
            subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)
            return folder / "usr/bin/promtool"
    sys.exit(f"apt could not fetch promtool; put one on PATH.\n{fetched.stderr}")


def install_promtool() -> None:
    """conda-forge's Prometheus comes without it."""
    target = TOOLS / "bin/promtool"
    if target.exists():
        return
    if found := shutil.which("promtool"):
        shutil.copy(found, target)
    elif shutil.which("apt-get"):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(promtool_from_apt(Path(folder)), target)
    else:
        print("There is no promtool on PATH, so the tests of the alerts will be skipped.", file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(install_from_conda_forge())
    install_promtool()
