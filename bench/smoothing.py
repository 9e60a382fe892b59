"""Time a certificate's draws beside a plain PyTorch loop, on a model with random weights."""

import argparse
import tempfile

import temper
import torch
from contest import machine
from own_methods import speed
from peers import models
from torch import Tensor
from torch.utils.data import TensorDataset

SIGMA = 0.25


def draw_speed(device: str, arch: str, draws: int, batch: int, rounds: int) -> float:
    """Temper's time is that of the whole evaluation, with its checks and its report."""
    model = models.by_name(arch).to(device).eval()
    image = torch.rand(1, 3, 32, 32, device=device)
    with torch.no_grad():
        list(model.parameters())[-1][0] = 1e3  # every draw gives the label, so nothing is attacked
    dataset = TensorDataset(image.cpu(), torch.zeros(1, dtype=torch.long))

    def ours() -> Tensor:
        with tempfile.TemporaryDirectory() as folder:
            report = temper.evaluate(
                model, dataset, certify="smoothing", sigma=SIGMA, draws=draws, eps=0.01,
                all_draws=True, batch_size=batch, output=folder,
            )  # fmt: skip
        assert report["certification"]["mean_draws"] == draws + 100
        return torch.zeros(1)

    @torch.no_grad()
    def theirs() -> Tensor:
        votes = torch.zeros(10, dtype=torch.long, device=device)
        for count in [100, *map(len, torch.arange(draws).split(batch))]:
            noisy = image + SIGMA * torch.randn(count, 3, 32, 32, device=device)
            votes += model(noisy).argmax(1).bincount(minlength=10)
        return votes

    return speed(ours, theirs, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="preact-resnet-18")
    parser.add_argument("--draws", type=int, default=5000)
    parser.add_argument("--batch", type=int, default=250)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratio = draw_speed(args.device, args.arch, args.draws, args.batch, args.rounds)
    print(
        f"{args.arch}: {ratio:.2f} times as fast; {machine(args.device, torch.get_num_threads())}"
    )


if __name__ == "__main__":
    main()
