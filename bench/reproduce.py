"""Train a recipe at full length, evaluate it as its paper did, and print both figures.

After a kill, the same command goes on where it was.
"""

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from contest import BENCH, PROGRAMS

PGD = "--attack=pgd --steps=50 --restarts=10"
CERTIFY = "--certify=smoothing --eps=1"


@dataclass
class Figure:
    """A key of the report that eval-robust gives with these flags, and the published per cent."""

    name: str
    flags: str
    key: str
    published: float


@dataclass
class Result:
    """Without a recipe, the weights are the published ones."""

    recipe: str
    figures: list[Figure]
    settings: str = ""
    seeds: int = 1


def clean_and_pgd(step: str, clean: float, robust: float, more: str = "") -> list[Figure]:
    flags = f"{PGD} --step-size={step} {more}"
    return [
        Figure("clean", flags, "clean_accuracy", clean),
        Figure("PGD-50-10", flags, "robust_accuracy", robust),
    ]


def certified(first: float, whole: float) -> list[Figure]:
    return [
        Figure("certified at 1", f"{CERTIFY} --limit=1000", "certified_accuracy", first),
        Figure("certified at 1", CERTIFY, "certified_accuracy", whole),
    ]


WONG = "--eps=0.3 --no-normalize"
RESULTS = {
    "fast-fgsm": Result(
        "fast-fgsm",
        clean_and_pgd("2/255", 79.4, 45.1),
        "model.arch=preact-resnet-raw-18 optimizer.epochs=15 data.validation=0",
    ),
    "fast-fgsm-mnist": Result("fast-fgsm-mnist", clean_and_pgd("0.01", 98.5, 88.77), seeds=5),
    "wong-mnist": Result(
        "",
        [
            *clean_and_pgd("0.01", 98.5, 88.77, WONG),
            Figure("AutoAttack", WONG, "robust_accuracy", 82.93),
        ],
    ),
    "smoothing-mnist": Result("smoothing-mnist", certified(87.1, 89.8)),
    "consistency-mnist": Result("consistency-mnist", certified(90.4, 92.8)),
}


def train(result: Result, seed: int, data: Path | None, folder: Path) -> Path:
    settings = [*result.settings.split(), f"seed={seed}", f"output={folder}", "evaluation.final="]
    settings += ["evaluation.limit=0", *([f"data.path={data}"] if data else [])]
    program = [
        f"{PROGRAMS}/train-robust",
        f"{BENCH.parent}/recipes/{result.recipe}.toml",
        "--resume",
    ]
    subprocess.run([*program, *(f"--set={each}" for each in settings)], check=True, stdout=2)
    return folder / "last.safetensors"


def reproduce(
    name: str, output: Path, data: Path | None, weights: Path | None = None, limit: int = 0
) -> Iterator[tuple[str, float, float]]:
    """Each figure's name, Temper's per cent, and the published one."""
    result = RESULTS[name]
    for seed in range(result.seeds):
        folder = output / f"{name}-{seed}"
        model = train(result, seed, data, folder) if result.recipe else weights
        page = folder / "report.html"
        collapsed = page.exists() and bool(
            re.search("catastrophic overf|a collapse", page.read_text())
        )
        # A figure that was published for a part of the test set stands in for the whole one.
        parts = [figure for figure in result.figures if limit and "--limit" in figure.flags]
        for figure in parts or result.figures:
            flags = figure.flags.split()
            flags += [f"--limit={limit}"] if limit and not parts else []
            place = "".join(letter for letter in "".join(flags) if letter.isalnum()) or "autoattack"
            flags += [f"--data={data or 'mnist'}"] if data or not result.recipe else []
            flags += ["--json", "--resume", f"--output={output / f'{folder.name}-{place}'}"]
            report = json.loads(
                subprocess.check_output([PROGRAMS / "eval-robust", str(model), *flags])
            )
            label = f"{figure.name}, {report['samples']} images"
            label += f", seed {seed}" * (result.seeds > 1) + ", collapsed" * collapsed
            yield label, 100 * report[figure.key], figure.published


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RESULTS)
    parser.add_argument("--data", type=Path, help="the dataset's folder; else it is downloaded")
    parser.add_argument("--weights", type=Path, help="for wong-mnist, the authors' fgsm.pth")
    parser.add_argument("--limit", type=int, default=0, help="evaluate only so many images")
    parser.add_argument("--output", type=Path, default=Path("runs/reproduce"))
    args = parser.parse_args()
    if bool(RESULTS[args.name].recipe) == bool(args.weights):
        parser.error("wong-mnist needs --weights, and no other takes them")
    rows = list(reproduce(args.name, args.output, args.data, args.weights, args.limit))
    print(f"| {args.name} | Temper | published |\n|---|---|---|")
    for label, ours, published in rows:
        print(f"| {label} | {ours:.2f} | {published} |")


if __name__ == "__main__":
    main()
