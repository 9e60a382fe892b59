"""Recipes at full length on CIFAR-10, with their times and their accuracy under attack."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from compare_autoattack import Comparison, timing
from compare_minimum_norm import CASES, Distances
from contest import BENCH, PROGRAMS

FAST_FGSM_PUBLISHED = {"clean_accuracy": 83.34, "robust_accuracy": 43.21}


def train(recipe: str, data: Path, folder: Path, *settings: str) -> float:
    """Returns the minutes from start to exit, with validation and without the test."""
    command = [str(PROGRAMS / "train-robust"), str(BENCH.parent / f"recipes/{recipe}.toml")]
    own = [f"data.path={data}", f"output={folder}", "evaluation.final=", "evaluation.limit=0"]
    started = time.monotonic()
    subprocess.run(command + [f"--set={each}" for each in (*own, *settings)], check=True)
    return (time.monotonic() - started) / 60


def judge(folder: Path, attack: str) -> dict[str, float]:
    """In percent, on the whole test set. The search is in bf16, and the verdicts in fp32."""
    command = [str(PROGRAMS / "eval-robust"), str(folder), f"--attack={attack}", "--json"]
    command += ["--precision=bf16", "--batch-size=1024", f"--output={folder / attack}"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {key: 100 * report[key] for key in FAST_FGSM_PUBLISHED}


def autoattack_rows(data: Path, folder: Path, rounds: int) -> Iterator[tuple[str, float, float]]:
    """On 1,000 images, and models from five epochs of Fast-FGSM."""
    for arch, target in {"preact-resnet-18": 5, "wrn-28-10": 3}.items():
        settings = [f"model.arch={arch}", "model.mean=[0]", "model.std=[1]", "optimizer.epochs=5"]
        train("fast-fgsm", data, folder / arch, *settings)
        weights = folder / arch / "last.safetensors"
        both = Comparison(arch, weights, data / "test_batch.bin", 1000, "cuda")
        theirs = [both.by_reference("Linf", "autoattack") for _ in range(rounds)]
        print(f"AutoAttack, {arch}, the reference: {theirs}")
        for precision in ("tf32", "fp16", "bf16"):
            ours = [both.by_temper("Linf", "autoattack", precision) for _ in range(rounds)]
            print(f"AutoAttack, {arch}, {precision}: {ours}")
            name = f"AutoAttack, {arch}, {precision}"
            yield f"{name}: speed", timing(theirs)[0] / timing(ours)[0], target
            yield (
                f"{name}: 3 less the gap in the count",
                3 - abs(ours[0].robust - theirs[0].robust),
                0,
            )


def other_norm_rows(data: Path, folder: Path) -> Iterator[tuple[str, float, float]]:
    """L1 AutoAttack, MM3 and the minimum-norm attacks, after three epochs of Fast-FGSM."""
    arch = "preact-resnet-18"
    settings = [f"model.arch={arch}", "model.mean=[0]", "model.std=[1]", "optimizer.epochs=3"]
    train("fast-fgsm", data, folder / "norms", *settings)
    both = Distances(arch, folder / "norms/last.safetensors", data / "test_batch.bin", 200, "cuda")
    theirs, ours = both.by_reference("L1", "autoattack"), both.by_temper("L1", "autoattack")
    yield "L1 AutoAttack: speed", theirs.seconds / ours.seconds, 2.5
    yield "L1 AutoAttack: 2 less the gap in the count", 2 - abs(ours.robust - theirs.robust), 0
    quick, whole = (both.by_temper("Linf", name).robust for name in ("mm3", "autoattack"))
    yield "MM3: 2 less its count above AutoAttack's", 2 - (quick - whole), 0
    both.keep_correct()
    for case in CASES:
        peer, own = both.race(case, 200)
        yield f"{case}: speed", peer.seconds / own.seconds, 2.5
        yield f"{case}: adv-lib's median over Temper's", peer.median / own.median, 0.98
    rays = both.run_program("--attack=rays", "--steps=2000")[0]["distances"]
    yield (
        "RayS: images with an adversarial example",
        len(both.labels) - rays["unbroken"],
        len(both.labels),
    )


def recipe_rows(data: Path, folder: Path, attack: str) -> Iterator[tuple[str, float, float]]:
    for recipe in ("fast-fgsm", "sprint"):
        minutes = train(recipe, data, folder / recipe)
        found = judge(folder / recipe, attack)
        print(f"{recipe}: {minutes:.2f} minutes, {attack}: {found}")
        if recipe == "sprint":
            yield "sprint: robust accuracy", found["robust_accuracy"], 48
            yield "sprint: two minutes over its time", 2 / minutes, 1
            continue
        for key, published in FAST_FGSM_PUBLISHED.items():
            room = 1.5 - abs(found[key] - published)
            yield f"Fast-FGSM: 1.5 points less the gap in {key.replace('_', ' ')}", room, 0
