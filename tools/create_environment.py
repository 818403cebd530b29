"""Build a conda environment with py-rattler, on a machine that has no conda client."""

import asyncio
import os
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve


async def create(description: Path, prefix: Path) -> None:
    environment = yaml.safe_load(description.read_text())
    channels = [channel for channel in environment["channels"] if channel != "nodefaults"]
    packages = await solve(channels, environment["dependencies"], virtual_packages=VirtualPackage.detect())
    await install(packages, target_prefix=prefix.absolute())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    os._exit(0)  # rattler's worker threads can crash the interpreter while it shuts down
