"""The steps of bench/gpu run that train on CIFAR-10, and attack what they have trained."""

import os
import tempfile
import time
from pathlib import Path

from compare_autoattack import Comparison
from compare_minimum_norm import CASES, Distances
from contest import BENCH
from gpu_checks import Rows, evaluate, train
from reproduce import reproduce

DATA = Path(os.environ["TEMPER_DATA"])
FAST_FGSM_PUBLISHED = {"clean_accuracy": 83.34, "robust_accuracy": 43.21}


def minutes_to_train(recipe: str, folder: Path, *settings: str) -> float:
    """From start to exit, with validation and without the test."""
    started = time.monotonic()
    own = [f"data.path={DATA}", "evaluation.final=", "evaluation.limit=0"]
    train(BENCH.parent / f"recipes/{recipe}.toml", folder, *own, *settings)
    return (time.monotonic() - started) / 60


def briefly_trained(arch: str, epochs: int, folder: str) -> Path:
    settings = [
        f"model.arch={arch}",
        "model.mean=[0]",
        "model.std=[1]",
        f"optimizer.epochs={epochs}",
    ]
    minutes_to_train("fast-fgsm", Path(folder), *settings)
    return Path(folder) / "last.safetensors"


def autoattack_rows(arch: str, images: str) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        both = Comparison(
            arch, briefly_trained(arch, 5, folder), DATA / "test_batch.bin", int(images), "cuda"
        )
    theirs = both.by_reference("Linf", "autoattack")
    print(f"the reference: {theirs}")
    for precision in ("tf32", "fp16", "bf16"):
        ours = both.by_temper("Linf", "autoattack", precision)
        print(f"{precision}: {ours}")
        yield f"{precision}: speed", theirs.seconds / ours.seconds, 5
        yield f"{precision}: 3 less the gap in the count", 3 - abs(ours.robust - theirs.robust), 0


def other_norm_rows() -> Rows:
    arch = "preact-resnet-18"
    with tempfile.TemporaryDirectory() as folder:
        both = Distances(
            arch, briefly_trained(arch, 3, folder), DATA / "test_batch.bin", 200, "cuda"
        )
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


def reproduced_rows(name: str) -> Rows:
    output = Path(os.environ["TEMPER_OUTPUT"]) / "reproduce"
    for label, ours, published in reproduce(name, output, DATA, DATA / "fgsm.pth"):
        yield label, ours, round(published - 1.5, 2)


def recipe_rows(recipe: str) -> Rows:
    """On the whole test set. The search is in bf16, and the verdicts in fp32."""
    with tempfile.TemporaryDirectory() as folder:
        minutes = minutes_to_train(recipe, Path(folder))
        print(f"{minutes:.2f} minutes")
        if recipe == "sprint":
            yield "two minutes over its time", 2 / minutes, 1
        report = evaluate(Path(folder), "--precision=bf16", "--batch-size=1024")
    found = {key: 100 * report[key] for key in FAST_FGSM_PUBLISHED}
    print(found)
    if recipe == "sprint":
        yield "robust accuracy", found["robust_accuracy"], 48
        return
    for key, published in FAST_FGSM_PUBLISHED.items():
        yield (
            f"1.5 points less the gap in {key.replace('_', ' ')}",
            1.5 - abs(found[key] - published),
            0,
        )
