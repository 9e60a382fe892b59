"""Train WRN-10-1 for one epoch with Temper and with plain PyTorch, and score both alike.

Finished runs found in --output are scored again rather than trained again.
"""

import argparse
import subprocess
from pathlib import Path
from statistics import mean

import torch
from contest import BENCH, PROGRAMS
from peers import data, defenses, models
from safetensors.torch import load_file, save_file

BATCH = 128
DEFENSES = ("pgd-at", "trades")


def train_with_pytorch(folder: Path, defense: str, seed: int, run: Path) -> None:
    images, labels = data.read_class_folders(folder / "train")
    torch.manual_seed(seed)
    model = models.WideResNet(10, 1)
    batches = torch.randperm(len(images)).split(BATCH)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        x, y = data.crop_and_flip(images[batch] / 255), labels[batch]
        if defense == "trades":
            loss = defenses.trades(model, x, y, torch.randn_like(x), defenses.Linf())
        else:
            loss = defenses.pgd_at(model, x, y, torch.rand_like(x), defenses.Linf())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    run.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), run / "last.safetensors")


def train_with_temper(folder: Path, defense: str, seed: int, run: Path) -> None:
    settings = {"data.path": folder, "defense.name": defense, "seed": seed, "output": run}
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    program = PROGRAMS / "train-robust"
    command = [str(program), str(BENCH / "one_epoch.toml"), "--resume", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def score(run: Path, test_file: Path) -> tuple[float, float]:
    """Clean and PGD-20 accuracy, in percent."""
    model = models.WideResNet(10, 1).eval()
    model.load_state_dict(load_file(run / "last.safetensors"))
    pixels, labels = data.read_cifar10_batch(test_file)
    torch.manual_seed(0)
    clean = robust = 0
    for x, y in zip((pixels / 255).split(BATCH), labels.split(BATCH), strict=True):
        adversarial = defenses.pgd(model, x, y, torch.rand_like(x), defenses.Linf(steps=20))
        correct = model(x).argmax(1) == y
        clean += int(correct.sum())
        robust += int((correct & (model(adversarial).argmax(1) == y)).sum())
    return 100 * clean / len(labels), 100 * robust / len(labels)


def main() -> None:
    trainers = {"pytorch": train_with_pytorch, "temper": train_with_temper}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="CIFAR-10 as train/ and test/ class folders")
    parser.add_argument("test_file", type=Path, help="a CIFAR-10 binary batch to score on")
    parser.add_argument("--output", type=Path, default=Path("runs/compare-training"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--trainers", nargs="+", choices=trainers, default=list(trainers))
    parser.add_argument("--defenses", nargs="+", choices=DEFENSES, default=DEFENSES)
    args = parser.parse_args()

    print("| defense | trainer | clean | PGD-20 | each seed |\n|---|---|---|---|---|")
    for defense in args.defenses:
        for name in args.trainers:
            scores = []
            for seed in range(args.seeds):
                run = args.output / f"{defense}-{name}-{seed}"
                if not (run / "last.safetensors").exists():
                    trainers[name](args.images, defense, seed, run)
                scores.append(score(run, args.test_file))
            clean, robust = (mean(column) for column in zip(*scores, strict=True))
            each = ", ".join(f"{a:.1f} / {b:.1f}" for a, b in scores)
            print(f"| {defense} | {name} | {clean:.1f} | {robust:.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
