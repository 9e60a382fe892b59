"""Find the nearest adversarial examples with Temper and with adv-lib, and time both.

Both get only the images that the model classifies correctly, and the same steps and rounding.
Temper's time is that of the whole program, and adv-lib's that of its attack alone. Distances are
measured here, on examples that PyTorch has checked again.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from unittest.mock import MagicMock

import torch
from compare_autoattack import ORDERS, Comparison, comparison_parser
from contest import machine
from torch import Tensor

# Each one's attack, norm and further flags.
CASES = {
    **{f"fmn-{norm}": ("fmn", norm) for norm in ORDERS},
    "ddn": ("ddn", "L2"),
    "ddn-256": ("ddn", "L2", "--set=attack.levels=256"),
    "sigma-zero": ("sigma-zero", "L0"),
    "cw": ("cw", "L2"),
}


@dataclass
class Found:
    median: float
    seconds: float


def peer_of(case: str, steps: int) -> Callable[..., Tensor]:
    sys.modules["visdom"] = MagicMock()  # adv-lib imports it, for plots that are not drawn here
    from adv_lib import attacks  # noqa: PLC0415

    name, norm, *flags = CASES[case]
    return {
        "fmn": partial(
            attacks.fmn,
            norm=ORDERS[norm],
            steps=steps,
            **{"\u03b1_init": 10 if norm == "Linf" else 1},
        ),
        "ddn": partial(attacks.ddn, steps=steps, levels=256 if flags else None),
        "sigma-zero": partial(attacks.sigma_zero, num_steps=steps),
        "cw": partial(attacks.carlini_wagner_l2, max_iterations=steps),
    }[name]


class Distances(Comparison):
    def keep_correct(self) -> None:
        correct = self.is_correct(self.images)
        self.images, self.labels = self.images[correct], self.labels[correct]

    def median_of(self, found: Tensor, norm: str, checked: bool) -> float:
        """adv-lib's examples lie so near the boundary that a check would lose some to rounding."""
        lengths = (found - self.images).flatten(1).double().norm(ORDERS[norm], dim=1)
        if checked:
            assert self.is_correct(found).equal(lengths == 0) and found.clamp(0, 1).equal(found)
        return median(lengths.masked_fill(lengths == 0, torch.inf).tolist())

    def race(self, case: str, steps: int) -> tuple[Found, Found]:
        name, norm, *flags = CASES[case]
        peer = peer_of(case, steps)
        started = time.perf_counter()
        found = peer(self.model.requires_grad_(False), self.images, self.labels)
        theirs = Found(self.median_of(found, norm, False), time.perf_counter() - started)
        _, saved, seconds = self.run_program(
            f"--attack={name}", f"--norm={norm}", f"--steps={steps}", *flags
        )
        return theirs, Found(self.median_of(saved["images"], norm, True), seconds)


def main() -> None:
    parser = comparison_parser(__doc__, limit=100)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    both = Distances(args.arch, args.weights, args.test_file, args.limit, args.device)
    both.keep_correct()
    print(f"{len(both.labels)} images; {machine(args.device, torch.get_num_threads())}\n")
    print("| attack | median: adv-lib | Temper | seconds: adv-lib | Temper | speed |")
    print("|---|---|---|---|---|---|")
    for case in args.cases:
        theirs, ours = both.race(case, args.steps)
        row = f"{case} | {theirs.median:.4g} | {ours.median:.4g} | {theirs.seconds:.3g}"
        print(f"| {row} | {ours.seconds:.3g} | {theirs.seconds / ours.seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
