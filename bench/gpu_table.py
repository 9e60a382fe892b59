"""Run the tests and the benchmarks on a GPU, and print one table. bench/gpu calls this."""

import argparse
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contest import (
    BENCH,
    PROGRAMS,
    Contestant,
    Task,
    Workers,
    compete_on_random_inputs,
    machine,
    race,
    write_inputs,
)
from gpu_profile import busy_share_of_epoch
from gpu_recipes import autoattack_rows, other_norm_rows, recipe_rows

Row = tuple[str, float, float]
Race = tuple[str, str, list[Contestant], Workers]
PARTS = [
    "tests",
    "python",
    "sanitizer",
    "speed",
    "epoch",
    "recipes",
    "autoattack",
    "norms",
    "imagenet",
]
OVER_SHIPPED = {"preact-resnet-18": 4, "wrn-34-10": 2.5}
FALLBACKS = ["using the plain version", "not using the plan", "not as a CUDA Graph"]


def output_of(command: list[str], device: str, seconds: int) -> tuple[bool, str]:
    done = subprocess.run(
        ["timeout", str(seconds), *command],
        env=os.environ | {"TEMPER_TEST_DEVICE": device, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return done.returncode == 0, done.stdout


def test_rows(device: str, only: str, seconds: int) -> Iterator[Row]:
    """Most of the suite's time goes into starting processes, so its cases run side by side."""
    tests = [str(PROGRAMS / "tests"), "--order=decl", *filter(None, [only])]
    cases = len(
        output_of([*tests, "--list-tests", "--verbosity=quiet"], device, 60)[1].splitlines()
    )
    parts = min(cases, 48)
    deadline = time.monotonic() + seconds

    def run_part(part: int) -> tuple[bool, str]:
        shard = [f"--shard-count={parts}", f"--shard-index={part}", "--min-duration=10"]
        left = max(1, int(deadline - time.monotonic()))
        passed, text = output_of([*tests, *shard, "--allow-running-no-tests"], device, left)
        print(f"part {part} {'passed' if passed else 'FAILED'}\n{text}", file=sys.stderr)
        return passed, text

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(run_part, reversed(range(parts))))
    yield "parts of the test suite that pass", sum(passed for passed, _ in results), parts
    quiet = [not any(words in text for words in FALLBACKS) for _, text in results]
    yield "parts without a fallback notice", sum(quiet), parts


def python_rows(device: str) -> Iterator[Row]:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    passed, text = output_of(
        [*command, str(BENCH.parent / "python/tests/test_device.py")], device, 150
    )
    print(text[-8000:], file=sys.stderr)
    yield "the Python package's tests on the device pass", passed, 1


def sanitizer_rows() -> Iterator[Row]:
    command = ["compute-sanitizer", "--error-exitcode=1", "--kernel-name=kns=temper"]
    # Each tensor gets an allocation of its own, so that an access beyond it shows.
    command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", *command]
    passed, text = output_of([*command, str(PROGRAMS / "tests"), "[kernels]"], "cuda", 200)
    print(text[-4000:], file=sys.stderr)
    yield "kernels' tests clean under compute-sanitizer", passed, 1


def start_races(device: str, folder: Path) -> list[Race]:
    """All at once and before the tests, because the expert compiles for a minute or two."""
    races = []
    for arch in OVER_SHIPPED if device == "cuda" else ["wrn-10-1"]:
        inputs = folder / f"{arch}.safetensors"
        write_inputs(inputs, arch, 128 if device == "cuda" else 4, contested=True, device=device)
        for work in ("pgd", "pgd-at", "trades"):
            shipped = Contestant("torchattacks" if work == "pgd" else "pytorch")
            field = [shipped, Contestant("expert", "bf16"), Contestant("temper", "bf16")]
            workers = [each.start([work, str(inputs), arch, device], 1) for each in field]
            races.append((work, arch, field, workers))
    return races


def speed_rows(races: list[Race]) -> Iterator[Row]:
    for work, arch, field, workers in races:
        race(field, workers, rounds=3, calls=10 if arch == "preact-resnet-18" else 3)
        for each in field:
            print(
                f"{work}, {arch}, {each.peer}: {each.timing} s, {each.gpu_megabytes:.0f} MB,"
                f" result {each.result:.3f}"
            )
        shipped, expert, ours = field
        target = OVER_SHIPPED.get(arch, 1)
        yield f"{work}, {arch}: speed over {shipped.peer}", shipped.typical / ours.typical, target
        yield f"{work}, {arch}: speed over the expert", expert.typical / ours.typical, 1.25
        if work != "pgd" and ours.gpu_megabytes:
            room = shipped.gpu_megabytes / ours.gpu_megabytes
            yield f"{work}, {arch}: the plain loop's memory over Temper's", room, 1


def all_rows(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    races = start_races(args.device, folder) if "speed" in args.parts else []
    with ThreadPoolExecutor() as beside:
        checks = {"python": python_rows(args.device), "sanitizer": sanitizer_rows()}
        started = [beside.submit(list, checks[part]) for part in checks if part in args.parts]
        if "tests" in args.parts:
            yield from test_rows(args.device, args.only, args.test_seconds)
        for check in started:
            yield from check.result()
    # A worker that is still compiling would disturb the others' figures.
    for *_, workers in races:
        for (worker,) in workers:
            select.select([worker.stdout] if worker.stdout else [], [], [])
    yield from speed_rows(races)
    if "epoch" in args.parts:
        yield "share of an epoch that the GPU is busy", busy_share_of_epoch(), 0.95
    if "imagenet" in args.parts:
        field = [Contestant("torchattacks"), Contestant("temper")]
        compete_on_random_inputs(field, Task("pgd", "torchvision-resnet-50", 64, args.device), 1, 3)
        yield "pgd, ResNet-50 at 224 pixels: speed", field[0].typical / field[1].typical, 1.8
    on_cifar = {
        "recipes": recipe_rows(args.cifar, folder, args.attack),
        "autoattack": autoattack_rows(args.cifar, folder, args.rounds),
        "norms": other_norm_rows(args.cifar, folder),
    }
    for part, rows in on_cifar.items():
        if part in args.parts:
            yield from rows if args.cifar else [(f"{part}, which needs --cifar", 0, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cifar", type=Path, help="the folder of lossless CIFAR-10")
    parser.add_argument("--attack", default="autoattack", help="what judges the recipes")
    parser.add_argument("--rounds", type=int, default=3, help="of the autoattack part")
    parser.add_argument("--only", default="", help="these tests, as Catch2 names them")
    parser.add_argument("--test-seconds", type=int, default=400)
    parser.add_argument("--device", default="cuda", help="cpu rehearses the tests and the speed")
    args = parser.parse_args()
    started = time.monotonic()
    rows = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            for row in all_rows(args, Path(folder)):
                rows.append(row)
    finally:  # a late failure loses no figure
        print(f"\n{machine(args.device, 1)}; {time.monotonic() - started:.0f} s\n")
        print("| | measured | target | met |\n|---|---|---|---|")
        for name, value, target in rows:
            print(f"| {name} | {value:.3g} | {target} | {'yes' if value >= target else 'no'} |")
    sys.exit(any(value < target for _, value, target in rows))


if __name__ == "__main__":
    main()
