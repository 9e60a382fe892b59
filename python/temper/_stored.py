"""Python's state as bytes in a checkpoint."""

import io
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree


def is_setting(value: Any) -> bool:
    """Whether a recipe can hold it."""
    if isinstance(value, (list, tuple)):
        return all(map(is_setting, value))
    return isinstance(value, (bool, int, float, str))


def to_bytes(state: Any) -> bytes:
    file = io.BytesIO()
    torch.save(_pytree.tree_map_only(Tensor, Tensor.detach, state), file)
    return file.getvalue()


def from_bytes(saved: bytes, device: torch.device) -> Any:
    """What was on a GPU goes to `device`. No code in the bytes can run."""

    def placed(storage: Any, location: str) -> Any:
        as_bytes = torch.empty(0, dtype=torch.uint8).set_(storage)
        return storage if location == "cpu" else as_bytes.to(device).untyped_storage()

    return torch.load(io.BytesIO(saved), placed, weights_only=True)
