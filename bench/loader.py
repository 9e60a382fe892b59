"""Time Temper's loader and PyTorch's DataLoader with torchvision, on the same files and cores."""

import argparse
import subprocess
import time
from pathlib import Path
from statistics import median

import torch
from contest import PROGRAMS, machine
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

STEPS = {
    "random resized crop and flip": [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
    ],
    "Res256Crop224": [transforms.Resize(256), transforms.CenterCrop(224)],
}


def rate_of(loader: DataLoader) -> float:
    started = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="photographs in class folders")
    parser.add_argument("--batch", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cores = torch.get_num_threads()
    print(f"images per second; {machine('cpu', cores)}\n")
    print(
        "| | DataLoader | the same in bytes | Temper | speed | over bytes |\n"
        "|---|---|---|---|---|---|"
    )
    for name, steps in STEPS.items():
        peers = [
            DataLoader(
                datasets.ImageFolder(args.folder, transforms.Compose([*steps, last])),
                args.batch,
                shuffle=True,
                num_workers=cores,
                persistent_workers=True,
            )
            for last in (transforms.ToTensor(), transforms.PILToTensor())
        ]
        command = [str(PROGRAMS / "bench-loader"), str(args.folder), str(args.batch)]
        command += ["crop"] * name.startswith("random")
        # The first round starts the workers, and brings the files into memory.
        rounds = [
            [*map(rate_of, peers), float(subprocess.check_output(command))]
            for _ in range(1 + args.rounds)
        ]
        usual, in_bytes, ours = map(median, zip(*rounds[1:], strict=True))
        rates = f"{usual:.0f} | {in_bytes:.0f} | {ours:.0f}"
        print(f"| {name} | {rates} | {ours / usual:.2f} | {ours / in_bytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
