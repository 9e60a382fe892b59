"""Train WRN-10-1 with every defense for the same small number of optimizer steps."""

import argparse
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contest import BENCH, PROGRAMS, machine

# Free-AT takes several steps on each batch, and so sees that many times fewer images.
REPLAYS = 4
METHODS = {
    "PGD-AT": ["defense.name=pgd-at"],
    "TRADES": ["defense.name=trades"],
    "MART": ["defense.name=mart"],
    "AT-AWP": ["defense.name=pgd-at", "awp.gamma=0.01"],
    "Fast-FGSM": ["defense.name=fast-fgsm"],
    "N-FGSM": ["defense.name=n-fgsm"],
    "Free-AT": ["defense.name=free-at", f"defense.replays={REPLAYS}"],
    "standard": ["defense.name=standard"],
}


def train(name: str, images: Path, count: int) -> str:
    limit = count // REPLAYS if name == "Free-AT" else count
    with tempfile.TemporaryDirectory() as run:
        settings = [*METHODS[name], f"data.path={images}", f"data.limit={limit}", f"output={run}"]
        command = [str(PROGRAMS / "train-robust"), str(BENCH / "defenses.toml")]
        command += [f"--set={setting}" for setting in [*settings, "optimizer.epochs=1"]]
        alone = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        subprocess.run(command, env=alone, check=True, capture_output=True)
        seconds = json.loads(Path(run, "metrics.jsonl").read_text())["seconds"]
        report = json.loads(Path(run, "evaluation/report.json").read_text())
    clean, robust = report["clean_accuracy"], report["robust_accuracy"]
    return f"| {name} | {clean:.1%} | {robust:.1%} | {seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="CIFAR-10 as class folders in train/ and test/")
    parser.add_argument("--count", type=int, default=50_000, help="images in the one epoch")
    args = parser.parse_args()
    print(
        f"{machine('cpu', 1)}\n\n| defense | clean | fast AutoAttack | seconds |\n|---|---|---|---|"
    )
    with ThreadPoolExecutor(os.cpu_count()) as cores:
        for row in cores.map(lambda name: train(name, args.images, args.count), METHODS):
            print(row, flush=True)


if __name__ == "__main__":
    main()
