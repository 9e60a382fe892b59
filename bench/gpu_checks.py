"""The steps of bench/gpu run that check that the GPU works."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from contest import BENCH, PROGRAMS, Contestant, Task, compete_on_random_inputs

Rows = Iterator[tuple[str, float, float]]
ON_DEVICE = {"TEMPER_TEST_DEVICE": "cuda", "OMP_NUM_THREADS": "1"}


def train(recipe: Path, folder: Path, *settings: str) -> list[str]:
    """Returns the run's fallbacks."""
    own = ["device=cuda", f"output={folder}", *settings]
    command = [str(PROGRAMS / "train-robust"), str(recipe), *(f"--set={each}" for each in own)]
    subprocess.run(command, check=True)
    return list(json.loads((folder / "devices.jsonl").read_text())["ranks"][0]["fallbacks"])


def evaluate(folder: Path, *flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as output:
        command = [str(PROGRAMS / "eval-robust"), str(folder), "--json", f"--output={output}"]
        return dict(json.loads(subprocess.check_output([*command, *flags])))


def quick_start(precision: str) -> Rows:
    with tempfile.TemporaryDirectory() as name:
        fallbacks = train(
            BENCH.parent / "recipes/quickstart.toml", Path(name), f"precision={precision}"
        )
        yield "the run has no fallback", not fallbacks, 1
        report = evaluate(Path(name), "--attack=pgd", "--device=cpu")
        yield "clean accuracy, on the CPU", report["clean_accuracy"], 0.7
        yield "accuracy under PGD, on the CPU", report["robust_accuracy"], 0.5


def autoattack_as_on_cpu() -> Rows:
    with tempfile.TemporaryDirectory() as name:
        train(
            BENCH.parent / "recipes/quickstart.toml", Path(name), "precision=fp32", "autotune=false"
        )
        on_gpu, on_cpu = (
            evaluate(Path(name), "--limit=50", f"--device={each}") for each in ("cuda", "cpu")
        )
    yield "the evaluation has no fallback", not on_gpu["run"]["devices"][0]["fallbacks"], 1
    gap = abs(on_gpu["curve"][0]["correct"] - on_cpu["curve"][0]["correct"])
    yield "1 less the gap to the CPU's count", 1 - gap, 0


def passes(command: list[str], **environment: str) -> bool:
    return subprocess.run(command, env=os.environ | ON_DEVICE | environment).returncode == 0


def python_tests() -> Rows:
    file = BENCH.parent / "python/tests/test_device.py"
    yield (
        "the tests pass",
        passes([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(file)]),
        1,
    )


def tests(shard: str, shards: str) -> Rows:
    flags = [
        f"--shard-index={shard}",
        f"--shard-count={shards}",
        "--order=decl",
        "--min-duration=10",
    ]
    yield "the tests pass", passes([str(PROGRAMS / "tests"), "~[.],[gpu]", *flags]), 1


def sanitized(cases: str) -> Rows:
    command = ["compute-sanitizer", "--error-exitcode=1", "--kernel-name=kns=temper"]
    # Each tensor gets an allocation of its own, so that an access beyond it shows.
    clean = passes([*command, str(PROGRAMS / "tests"), cases], PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    yield "the tests pass under compute-sanitizer", clean, 1


def check_device() -> Rows:
    yield "every level works", passes([str(PROGRAMS / "train-robust"), "--check-device"]), 1


def write_random_cifar(folder: Path) -> None:
    rows = np.random.default_rng(0).integers(0, 256, (10_000, 3073), np.uint8)
    rows[:, 0] %= 10
    for part in [f"data_batch_{number}" for number in range(1, 6)] + ["test_batch"]:
        rows.tofile(folder / f"{part}.bin")


def large_step() -> Rows:
    """This process takes so much of the card that the step needs 60% of the rest."""
    arch, batch, context_bytes = "preact-resnet-18", 2048, 2**30
    without_graphs = Contestant("temper", "fp32")
    os.environ["TEMPER_GPU_LEVEL"] = "kernels"
    compete_on_random_inputs([without_graphs], Task("pgd-at", arch, batch, "cuda"), 1, 1)
    del os.environ["TEMPER_GPU_LEVEL"]
    torch.cuda.empty_cache()
    left = int(without_graphs.gpu_megabytes * 2**20 / 0.6) + context_bytes
    taken = torch.empty(torch.cuda.mem_get_info()[0] - left, dtype=torch.uint8, device="cuda")
    with tempfile.TemporaryDirectory() as name:
        write_random_cifar(Path(name))
        settings = [
            f"data.path={name}",
            f"model.arch={arch}",
            f"data.batch_size={batch}",
            "precision=fp32",
        ]
        settings += [
            "data.limit=12000",
            "optimizer.epochs=2",
            "evaluation.limit=0",
            "evaluation.final=",
        ]
        print(
            train(
                BENCH.parent / "recipes/pgd-at.toml",
                Path(name) / "run",
                *settings,
                "autotune=false",
            )
        )
        yield "epochs trained", len((Path(name) / "run/metrics.jsonl").read_text().splitlines()), 2
    del taken
