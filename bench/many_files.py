"""Measure peak memory on 10,000 and 100,000 made-up JPEG files, and how soon --limit 10 is done."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from contest import PROGRAMS
from evaluation_memory import peak_megabytes
from PIL import Image

CLASSES = 100
RECIPE = """
device = "cpu"
data = {resize = 36, center_crop = 32, resized_crop = 0.08}
model.arch = "small-cnn-4"
defense.name = "standard"
optimizer = {epochs = 1, lr = 0.01}
evaluation.steps = 1
"""


def write_files(folder: Path, count: int) -> None:
    """Each class's files are links to one, so that they take little room."""
    for label in range(CLASSES):
        first = folder / f"n{label:08}/0.JPEG"
        first.parent.mkdir(parents=True)
        pixels = np.random.default_rng(label).integers(256, size=(75, 100, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(first)
        for number in range(1, count // CLASSES):
            os.link(first, first.with_name(f"n{label:08}_{number}.JPEG"))


def seconds_of(command: list[str], folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    print("| files | training, MB | evaluation, MB | --limit 10, seconds |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "recipe.toml").write_text(RECIPE)
        for count in (10_000, 100_000):
            write_files(folder / str(count), count)
            train = [str(PROGRAMS / "train-robust"), "recipe.toml", f"--set=data.path={count}"]
            training = peak_megabytes([*train, f"--set=output=run-{count}"], folder)
            judge = [str(PROGRAMS / "eval-robust"), f"run-{count}", f"--data={count}"]
            judge += ["--attack=fgsm", "--device=cpu"]
            evaluation = peak_megabytes(judge, folder)
            listing = seconds_of([*judge, "--limit=10"], folder)
            print(f"| {count} | {training:.0f} | {evaluation:.0f} | {listing:.2f} |")


if __name__ == "__main__":
    main()
