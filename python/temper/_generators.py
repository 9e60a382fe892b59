"""Python's and NumPy's global generators, which models and losses draw from beside PyTorch's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

States = tuple[Any, Any]


def seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number % 2**32)


def seed_all(number: int) -> None:
    """PyTorch's generator for the CPU too."""
    seed(number)
    torch.default_generator.manual_seed(number)


@contextmanager
def kept() -> Iterator[None]:
    """Undoes what is drawn from those three."""
    saved = states()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        restore(saved)


def states() -> States:
    return random.getstate(), np.random.get_state()


def restore(saved: States) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])


def have_moved(saved: States) -> bool:
    python, numpy = states()
    return python != saved[0] or numpy[2:] != saved[1][2:] or (numpy[1] != saved[1][1]).any()
