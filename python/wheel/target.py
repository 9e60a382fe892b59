"""Finds the PyTorch that the engine is to be compiled for, which is the user's own."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

QUESTION = """
import json, sys, torch
assert "%d.%d" % sys.version_info[:2] == sys.argv[1]
cards = {"%d.%d" % torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
release = ".".join(torch.__version__.split(".")[:2])
print(json.dumps([sys.prefix, torch.__path__[0], release, torch.version.cuda or "", sorted(cards)]))
"""


@dataclass
class PyTorch:
    prefix: str
    folder: str
    release: str
    cuda: str
    """Such as "13.0", or empty."""
    cards: list[str]
    """The compute capabilities of the GPUs that it sees."""


def pythons() -> Iterator[list[str]]:
    """An isolated build hides the user's packages, by the environment or by a Python of its own."""
    yield [sys.executable]
    yield [sys.executable, "-E"]
    installer = Path(f"/proc/{os.getppid()}")
    program = os.fsdecode((installer / "cmdline").read_bytes().split(b"\0")[0])
    if Path(program).name.startswith("python"):
        yield [str((installer / "cwd").resolve() / program) if "/" in program else program, "-E"]
    # These are uv's choices, in its order.
    settings = os.fsdecode((installer / "environ").read_bytes()).split("\0")
    homes = dict(setting.split("=", 1) for setting in settings if "=" in setting)
    for home in homes.get("VIRTUAL_ENV"), homes.get("CONDA_PREFIX"), ".venv":
        if home:
            yield [str((installer / "cwd").resolve() / home / "bin/python"), "-E"]


@functools.cache
def users_pytorch() -> PyTorch:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    for python in pythons():
        if not shutil.which(python[0]):
            continue
        answer = subprocess.run([*python, "-c", QUESTION, version], capture_output=True, text=True)
        if answer.returncode == 0:
            found = PyTorch(*json.loads(answer.stdout.splitlines()[-1]))
            if [int(number) for number in found.release.split(".")] < [2, 10]:
                sys.exit(f"Temper needs PyTorch 2.10 or later, but this is {found.release}.")
            return found
    sys.exit(
        "Temper is compiled for your own PyTorch, but finds none. Run `pip install torch` first, "
        "or with uv, activate the environment that has it."
    )
