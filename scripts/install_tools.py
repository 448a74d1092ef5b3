"""Installs the programs that the tests need from conda-forge into .tools/, without root."""

import asyncio
from pathlib import Path

from rattler import VirtualPackage, install, solve

PROGRAMS = ["redis-server >=7"]


async def main() -> None:
    packages = await solve(["conda-forge"], PROGRAMS, virtual_packages=VirtualPackage.detect())
    await install(packages, target_prefix=Path(__file__).parents[1] / ".tools", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main())
