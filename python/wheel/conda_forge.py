"""Fetches what the system lacks. It needs neither conda nor root, and checks every checksum."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path


def fetch(packages: list[str], prefix: Path) -> None:
    """Installs the packages and what they need, or raises OSError."""
    done = subprocess.run(
        [sys.executable, __file__, str(prefix), *packages], stderr=subprocess.PIPE, text=True
    )
    if done.returncode != 0:
        raise OSError(done.stderr.strip().rpartition("\n")[2])


async def install(prefix: str, *packages: str) -> None:
    import rattler  # noqa: PLC0415 - a build that fetches nothing does without it

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, prefix, Path(prefix, "pkgs"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
    # The client's threads can crash an interpreter that shuts down in order.
    os._exit(0)
