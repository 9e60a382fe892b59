"""Python's and NumPy's global generators, which models and losses draw from beside PyTorch's."""

import random
from typing import Any

import numpy as np

States = tuple[Any, Any]


def seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number % 2**32)


def states() -> States:
    return random.getstate(), np.random.get_state()


def restore(saved: States) -> None:
    random.setstate(saved[0])
    np.random.set_state(saved[1])


def have_moved(saved: States) -> bool:
    python, numpy = states()
    return python != saved[0] or numpy[2:] != saved[1][2:] or (numpy[1] != saved[1][1]).any()
