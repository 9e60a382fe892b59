"""Python's values in the forms that the engine takes."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from temper import _engine


def plain(value: Any) -> Any:
    """As a bool, an int, a float, a str, or a list of those."""
    if isinstance(value, (list, tuple, range)):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):  # a tensor, or NumPy's array or number
        return value.tolist()
    if isinstance(value, (os.PathLike, bytes)):
        return os.fsdecode(value)
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    return value if isinstance(value, (bool, int, float, str)) else str(value)


def options_of(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None."""
    return {name: plain(value) for name, value in values.items() if value is not None}


def make_attack(name: str, norm: str, eps: float, **options: Any) -> Any:
    return _engine.Attack(name, norm.lower(), float(eps), options_of(options))


def fresh_seed() -> int:
    """From PyTorch's global generator, so that it follows torch.manual_seed."""
    return int(torch.randint(2**62, (), device="cpu"))


def make_batch(images: Tensor, labels: Tensor, seed: int, targets: Tensor | None = None) -> Any:
    device = images.device
    aims = None if targets is None else targets.to(device)
    samples = torch.arange(len(images), device=device)
    return _engine.Batch(images.detach(), labels.to(device), aims, seed, samples)


def narrowed(found: Tensor, clean: Tensor) -> Tensor:
    """In the type of `clean`. Rounding moves no value further from it, and so out of the ball."""
    rounded = found.to(clean.dtype)
    if rounded.element_size() >= found.element_size():
        return rounded
    clean = clean.detach().to(found.device)
    overshoots = (rounded.to(found) - clean).abs() > (found - clean).abs()
    return torch.where(overshoots, torch.nextafter(rounded, clean), rounded)


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if not isinstance(plain(value), bool):
            raise _engine.InputError(f"{name} is {value!r}, but must be True or False")


def require(name: str, value: Any, *allowed: Any) -> None:
    """Refuses an argument that Temper cannot honour."""
    if value not in allowed:
        choices = " or ".join(map(repr, allowed))
        raise _engine.InputError(f"Temper cannot honour {name}={value!r}; it supports {choices}")
