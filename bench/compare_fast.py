"""Run other libraries' attacks outside and inside temper.fast, and count their successes."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import foolbox
import numpy as np
import temper
import torch
import torchattacks
from compare_autoattack import Comparison, comparison_parser
from pyautoattack import AutoAttack
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

EPS = 8 / 255
Attack = Callable[[nn.Module, Tensor, Tensor], Tensor]
# Fewer steps, where the defaults would take minutes.
SHORTER: dict[str, dict[str, Any]] = {
    "EADEN": {"binary_search_steps": 2, "max_iterations": 30},
    "EADL1": {"binary_search_steps": 2, "max_iterations": 30},
    "JSMA": {"gamma": 0.002},
    "PGDRS": {"noise_batch_size": 2},
    "PGDRSL2": {"noise_batch_size": 2},
    "SPSA": {"nb_sample": 16},
    "SparseFool": {"steps": 2},
    "Square": {"n_queries": 200},
    "Pixle": {"restarts": 3},
}


def by_torchattacks(name: str, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    kind = getattr(torchattacks, name)
    if name == "MultiAttack":
        return kind([torchattacks.FGSM(model), torchattacks.PGD(model)])(images, labels)
    if name == "LGV":  # it trains copies of the model
        loader = DataLoader(TensorDataset(images, labels), 4)
        return kind(model, loader, 0.01, 1, 1, verbose=False)(images, labels)
    attack = kind(model, **SHORTER.get(name, {}))
    if name == "AutoAttack":
        attack._autoattack.attacks[-1].n_queries = 200
    return attack(images, labels)


def by_pyautoattack(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    suite = AutoAttack(model, eps=EPS, seed=0, device=images.device)
    return suite.run_standard_evaluation(images, labels)[0]


def by_foolbox(name: str, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    wrapped = foolbox.PyTorchModel(model.requires_grad_(False), (0, 1), images.device)
    eps = EPS if name.startswith("LInf") or name.startswith("Linf") else 0.5
    return getattr(foolbox.attacks, name)(steps=20)(wrapped, images, labels, epsilons=eps)[1]


def all_attacks() -> Iterator[tuple[str, Attack]]:
    for name in torchattacks.__all__:
        yield f"torchattacks' {name}", partial(by_torchattacks, name)
    yield "pyautoattack's suite", by_pyautoattack
    for name in ("LinfPGD", "L2PGD", "LinfDeepFoolAttack", "DDNAttack", "LInfFMNAttack"):
        yield f"foolbox's {name}", partial(by_foolbox, name)


def broken_by(attack: Attack, both: Comparison, inside: bool) -> tuple[int, float]:
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    started = time.perf_counter()
    with temper.fast(both.model) if inside else nullcontext():
        found = attack(both.model.requires_grad_(), both.images.clone(), both.labels)
    seconds = time.perf_counter() - started
    return int((~both.is_correct(found.detach())).sum()), seconds


def main() -> None:
    parser = comparison_parser(__doc__, limit=40)
    parser.add_argument("--only", default="", help="the attacks that have this in their names")
    args = parser.parse_args()
    both = Comparison(args.arch, args.weights, args.test_file, args.limit, args.device)
    correct = both.is_correct(both.images)
    both.images, both.labels = both.images[correct], both.labels[correct]
    print(f"| attack | broken of {len(both.labels)}: outside | inside | speed |\n|---|---|---|---|")
    for name, attack in all_attacks():
        if args.only in name:
            (theirs, slow), (ours, fast) = (broken_by(attack, both, each) for each in (False, True))
            print(f"| {name} | {theirs} | {ours} | {slow / fast:.2f} |", flush=True)


if __name__ == "__main__":
    main()
