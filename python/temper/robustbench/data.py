"""RobustBench's loaders of CIFAR, which give images in [0, 1] and their labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from temper import _engine
from temper._calls import require

# In RobustBench's order, which decides the images that a small number of examples has.
CORRUPTIONS = (
    "shot_noise", "motion_blur", "snow", "pixelate", "gaussian_noise", "defocus_blur", "brightness",
    "fog", "zoom_blur", "frost", "glass_blur", "impulse_noise", "contrast", "jpeg_compression",
    "elastic_transform",
)  # fmt: skip
SEVERITIES = 5

Examples = tuple[Tensor, Tensor]


def load_cifar10(n_examples: int | None = None, data_dir: str | Path = "./data") -> Examples:
    """The first test images. They are downloaded if `data_dir` lacks them."""
    return _first_of("cifar10", n_examples, data_dir)


def load_cifar100(n_examples: int | None = None, data_dir: str | Path = "./data") -> Examples:
    return _first_of("cifar100", n_examples, data_dir)


def load_cifar10c(
    n_examples: int,
    severity: int = 5,
    data_dir: str | Path = "./data",
    shuffle: bool = False,
    corruptions: Sequence[str] = CORRUPTIONS,
) -> Examples:
    """An equal share of first images from each corruption, in `data_dir`/CIFAR-10-C."""
    return _corrupted(Path(data_dir, "CIFAR-10-C"), n_examples, severity, shuffle, corruptions)


def load_cifar100c(
    n_examples: int,
    severity: int = 5,
    data_dir: str | Path = "./data",
    shuffle: bool = False,
    corruptions: Sequence[str] = CORRUPTIONS,
) -> Examples:
    return _corrupted(Path(data_dir, "CIFAR-100-C"), n_examples, severity, shuffle, corruptions)


def _first_of(name: str, count: int | None, folder: str | Path) -> Examples:
    pixels, labels = _engine.read_test_set(name, str(Path(folder).expanduser()))
    return pixels[:count] / 255, labels[:count]


def _corrupted(
    folder: Path, count: int, severity: int, shuffle: bool, corruptions: Sequence[str]
) -> Examples:
    require("severity", severity, *range(1, SEVERITIES + 1))
    share = -(-count // len(corruptions))

    def part_of(name: str) -> Tensor:
        file = folder.expanduser() / f"{name}.npy"
        if not file.exists():
            raise _engine.InputError(f"{file} is missing; RobustBench's own loader downloads it")
        return torch.tensor(
            np.split(np.load(file, mmap_mode="r"), SEVERITIES)[severity - 1][:share]
        )

    pixels = torch.cat([part_of(name) for name in corruptions])
    labels = part_of("labels").long().repeat(len(corruptions))
    rows = (torch.randperm if shuffle else torch.arange)(len(labels))[:count]
    return pixels[rows].permute(0, 3, 1, 2).contiguous() / 255, labels[rows]
