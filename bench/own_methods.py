"""Time methods that are written in Python, each beside what it is to be compared with."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import temper
import torch
import torchattacks
from contest import machine, made_up_inputs
from peers import models
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div
from torch.utils.data import TensorDataset

EPS, ALPHA, STEPS = 8 / 255, 2 / 255, 10
# The work, what it is compared with, the speed over that, and the least that is wanted.
Row = tuple[str, str, float, float]


def own_loop(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    points = (images + EPS * (2 * torch.rand_like(images) - 1)).clamp(0, 1)
    for _ in range(STEPS):
        points.requires_grad_()
        (gradient,) = torch.autograd.grad(cross_entropy(model(points), labels), points)
        points = (points.detach() + ALPHA * gradient.sign()).clamp(images - EPS, images + EPS)
        points = points.clamp(0, 1)
    return points


class Trades(temper.Defense):
    def loss(self, model: nn.Module, batch: Any, attack: Callable[..., Tensor]) -> Tensor:
        adversarial = attack(batch.images, batch.labels, "kl")
        clean = model(batch.images)
        logs = model(adversarial).log_softmax(1), clean.log_softmax(1)
        drift = kl_div(*logs, reduction="batchmean", log_target=True)
        return cross_entropy(clean, batch.labels) + 6 * drift


def speed(ours: Callable[[], Tensor], theirs: Callable[[], Tensor], rounds: int) -> float:
    """They take turns. The first round warms up."""
    seconds: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds + 1):
        for work, times in zip((ours, theirs), seconds, strict=True):
            started = time.perf_counter()
            work().flatten()[0].item()
            times.append(time.perf_counter() - started)
    own, other = (median(times[1:]) for times in seconds)
    print(f"{own:.4g} s against {other:.4g} s", flush=True)
    return other / own


def attack_rows(model: nn.Module, images: Tensor, labels: Tensor, rounds: int) -> Iterator[Row]:
    def inside(attack: Callable[[nn.Module, Tensor, Tensor], Tensor]) -> float:
        def fast() -> Tensor:
            with temper.fast(model):
                return attack(model, images, labels)

        return speed(fast, lambda: attack(model, images, labels), rounds)

    def momentum(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return torchattacks.MIFGSM(model)(images, labels)

    yield "torchattacks' MIFGSM inside `temper.fast`", "the same outside", inside(momentum), 2.8
    yield "A loop of one's own inside `temper.fast`", "the same outside", inside(own_loop), 2.8

    built_in = temper.PGD(model)
    own = temper.PGD(model, objective=lambda *pair: cross_entropy(*pair, reduction="none"))
    ratio = speed(lambda: own(images, labels), lambda: built_in(images, labels), rounds)
    yield "PGD-10 with a Python objective", "the built-in loss", ratio, 0.9

    built_in.set_model_training_mode(True, True)
    model.train()
    ratio = speed(lambda: built_in(images, labels), lambda: own_loop(model, images, labels), rounds)
    yield "PGD-10 with batch statistics", "plain PyTorch", ratio, 2.2


def defense_row(model: nn.Module, images: Tensor, labels: Tensor, steps: int) -> Row:
    """The median step of two short runs, without the first."""
    dataset = TensorDataset(images.repeat(steps + 1, 1, 1, 1), labels.repeat(steps + 1))
    dataset.tensors[1][:10] = torch.arange(10)

    def run(**parts: Any) -> tuple[float, list[float]]:
        events: list[tuple[float, float]] = []

        def note(event: temper.Event) -> None:
            events.append((time.perf_counter(), event.metrics["train_loss"]))

        with tempfile.TemporaryDirectory() as folder:
            recipe = Path(folder, "recipe.toml")
            recipe.write_text(
                f'device = "{images.device.type}"\nattack.step_size = "2/255"\n'
                f'defense.name = "trades"\ndata = {{validation = 0, batch_size = {len(images)}}}\n'
                "optimizer = {epochs = 1, lr = 0.01}"
            )
            temper.train(
                recipe,
                model=model,
                dataset=dataset,
                callbacks=[note],
                output=f"{folder}/run",
                **parts,
            )
        times, losses = zip(*events[:-1], strict=True)
        return median(torch.tensor(times, dtype=torch.float64).diff().tolist()), list(losses)

    (own, own_losses), (other, losses) = run(defense=Trades()), run()
    print(f"{own:.4g} s against {other:.4g} s; losses {own_losses[:4]} against {losses[:4]}")
    return "TRADES as a `temper.Defense`", "the built-in TRADES", other / own, 0.9


def rows(
    device: str, rounds: int, arch: str = "preact-resnet-18", batch: int = 128
) -> Iterator[Row]:
    with torch.device(device):
        tensors = made_up_inputs(arch, batch, contested=True)
    images, labels = tensors.pop("images"), tensors.pop("labels")
    model = models.by_name(arch).to(device).eval()
    model.load_state_dict(tensors)
    yield from attack_rows(model, images, labels, rounds)
    yield defense_row(model, images, labels, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="preact-resnet-18")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    found = list(rows(args.device, args.rounds, args.arch, args.batch))
    print(f"{args.arch}, batch {args.batch}; {machine(args.device, torch.get_num_threads())}\n")
    print("| work | against | speed | target |\n|---|---|---|---|")
    for work, against, ratio, target in found:
        print(f"| {work} | {against} | {ratio:.2f} | {target} |")


if __name__ == "__main__":
    main()
