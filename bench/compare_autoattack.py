"""Judge one model with Temper's AutoAttack and with the reference package, and time both.

Temper's time is that of the whole program, and the reference's that of its attack alone. Each of
Temper's adversarial examples is checked again in PyTorch.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch
from contest import PROGRAMS, machine
from peers import data, models
from pyautoattack import AutoAttack
from safetensors.torch import load_file, save_file
from torch import Tensor

EPS = {"Linf": 8 / 255, "L2": 0.5, "L1": 12}
ORDERS = {"Linf": torch.inf, "L2": 2, "L1": 1, "L0": 0}
ATTACKS = ["apgd-ce", "apgd-t", "fab-t", "square", "autoattack", "triage"]


@dataclass
class Outcome:
    robust: int
    seconds: float


class Comparison:
    """Of a model without normalisation, on the first images of CIFAR-10's test_batch.bin."""

    def __init__(self, arch: str, weights: Path, test_file: Path, limit: int, device: str) -> None:
        self.arch, self.device = arch, device
        self.model = models.by_name(arch).eval()
        is_pickle = weights.suffix != ".safetensors"
        state = torch.load(weights, weights_only=True) if is_pickle else load_file(weights)
        self.model.load_state_dict(state)
        self.model.to(device)
        pixels, labels = data.read_cifar10_batch(test_file)
        self.images, self.labels = (pixels[:limit] / 255).to(device), labels[:limit].to(device)

    def by_reference(self, norm: str, name: str) -> Outcome:
        suite = AutoAttack(self.model, norm=norm, eps=EPS[norm], seed=0, device=self.device)
        if name not in ("autoattack", "triage"):
            suite.attacks_to_run = [name]
        started = time.perf_counter()
        found = suite.run_standard_evaluation(self.images, self.labels)[0]
        seconds = time.perf_counter() - started
        return Outcome(int(self.correct(found, norm).sum()), seconds)

    def run_program(self, *flags: str) -> tuple[dict[str, Any], dict[str, Tensor], float]:
        """eval-robust's report, the tensors that it has saved, and its seconds."""
        with tempfile.TemporaryDirectory() as folder:
            save_file(self.model.state_dict(), f"{folder}/weights.safetensors")
            pixels = (self.images * 255).round().byte()
            save_file({"images": pixels, "labels": self.labels}, f"{folder}/data.safetensors")
            command = [str(PROGRAMS / "eval-robust"), f"{folder}/weights.safetensors", "--json"]
            command += [
                f"--arch={self.arch}",
                "--no-normalize",
                f"--data={folder}/data.safetensors",
            ]
            command += [
                f"--device={self.device}",
                f"--output={folder}/out",
                "--save-tensors",
                *flags,
            ]
            started = time.perf_counter()
            report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            seconds = time.perf_counter() - started
            return report, load_file(f"{folder}/out/adversarial.safetensors", self.device), seconds

    def by_temper(self, norm: str, name: str, precision: str = "auto") -> Outcome:
        report, saved, seconds = self.run_program(
            f"--norm={norm}", f"--eps={EPS[norm]}", f"--attack={name}", f"--precision={precision}"
        )
        correct = self.correct(saved["images"], norm)
        assert correct.equal(~saved["broken"]) and correct.sum() == report["curve"][0]["correct"]
        return Outcome(int(correct.sum()), seconds)

    def correct(self, found: Tensor, norm: str) -> Tensor:
        lengths = (found - self.images).flatten(1).norm(ORDERS[norm], dim=1)
        assert (
            lengths.max() <= EPS[norm] * (1 + 1e-4)
            and (found - found.clamp(0, 1)).abs().max() < 1e-6
        )
        return self.is_correct(found)

    def is_correct(self, images: Tensor) -> Tensor:
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return self.model(images).argmax(1) == self.labels


def timing(rounds: list[Outcome]) -> tuple[float, str]:
    seconds = [each.seconds for each in rounds]
    return median(seconds), f"{median(seconds):.3g} ({min(seconds):.3g}–{max(seconds):.3g})"


def comparison_parser(description: str, limit: int) -> argparse.ArgumentParser:
    """With the arguments that a Comparison is made from."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("weights", type=Path, help="a state_dict, without normalisation")
    parser.add_argument("test_file", type=Path, help="CIFAR-10's test_batch.bin")
    parser.add_argument("--arch", default="wrn-10-1")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--limit", type=int, default=limit)
    return parser


def main() -> None:
    parser = comparison_parser(__doc__, limit=300)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--norms", nargs="+", choices=EPS, default=list(EPS))
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=ATTACKS)
    args = parser.parse_args()

    both = Comparison(args.arch, args.weights, args.test_file, args.limit, args.device)
    print(f"{len(both.labels)} images; {machine(args.device, torch.get_num_threads())}\n")
    print("| norm | attack | robust: reference | Temper | seconds: reference | Temper | speed |")
    print("|---|---|---|---|---|---|---|")
    for norm in args.norms:
        timed: dict[str, list[Outcome]] = {}
        for name in args.attacks:
            if name == "triage" and norm == "L1":
                continue
            # Triage stands against the whole suite, which may have just run.
            is_known = name == "triage" and "autoattack" in timed
            theirs = timed[name] = timed["autoattack"] if is_known else []
            ours = []
            for _ in range(args.rounds):
                if not is_known:
                    theirs.append(both.by_reference(norm, name))
                ours.append(both.by_temper(norm, name))
            (slow, slow_text), (fast, fast_text) = timing(theirs), timing(ours)
            row = f"{norm} | {name} | {theirs[0].robust} | {ours[0].robust} | {slow_text}"
            print(f"| {row} | {fast_text} | {slow / fast:.2f} |", flush=True)


if __name__ == "__main__":
    main()
