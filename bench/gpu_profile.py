"""Where the GPU's time goes in an epoch of train-robust, and how much of it the GPU is busy."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from contest import BENCH, PROGRAMS
from gpu_checks import write_random_cifar

PROFILER = PROGRAMS.parent / "lib/kernel_times.so"


class Span(NamedTuple):
    start: int
    end: int
    name: str


def spans_of(command: list[str], requests: str = "") -> list[Span]:
    with tempfile.NamedTemporaryFile("r") as log:
        settings = {"CUDA_INJECTION64_PATH": str(PROFILER), "KERNEL_TIMES": log.name}
        subprocess.run(
            command, input=requests, text=True, env=os.environ | settings, stdout=sys.stderr
        ).check_returncode()
        lines = (line.rstrip().split(" ", 2) for line in log)
        return sorted(Span(int(start), int(end), name) for start, end, name in lines)


def print_profile(spans: list[Span], calls: int) -> float:
    """Returns the busy share. Where kernels overlap, the time counts for the first."""
    nanoseconds: Counter[str] = Counter()
    reached = spans[0].start
    for start, end, name in spans:
        nanoseconds[name] += max(0, end - max(start, reached))
        reached = max(reached, end)
    counts = Counter(span.name for span in spans)
    print("| µs in a call | launches | kernel |\n|---|---|---|")
    for name, total in nanoseconds.most_common(24):
        short = re.sub(r"_ZN\d*|6temper7kernels|_GLOBAL__N__\w*?_cu_[0-9a-f]{8}", "", name)
        print(f"| {total / calls / 1e3:.0f} | {counts[name] / calls:.1f} | {short[:110]} |")
    busy, wall = nanoseconds.total(), reached - spans[0].start
    print(f"\n{len(spans) / calls:.0f} launches in {wall / calls / 1e3:.0f} µs\n")
    return busy / wall


def busy_share_of_epoch() -> float:
    """Of pgd-at.toml's second epoch on made-up images, with the checkpoint that precedes it."""
    images, batch = 49_000, 128
    steps = -(-images // batch)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_random_cifar(folder)
        settings = [f"data.path={folder}", f"output={folder / 'run'}", f"data.limit={images}"]
        settings += ["data.validation=0", "optimizer.epochs=2", "evaluation.limit=0"]
        command = [str(PROGRAMS / "train-robust"), str(BENCH.parent / "recipes/pgd-at.toml")]
        spans = spans_of(command + [f"--set={each}" for each in [*settings, "evaluation.final="]])
    # Each step augments once, and the one that is compared with its graph does so twice.
    starts = [index for index, span in enumerate(spans) if "Augment" in span.name]
    end = max(index for index, span in enumerate(spans) if "UpdateWeights" in span.name)
    first = starts[-steps - 1]
    while "UpdateWeights" not in spans[first].name:
        first -= 1
    return print_profile(spans[first : end + 1], steps)
