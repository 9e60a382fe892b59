"""What a model returns, as the one matrix that the engine takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from temper import _engine


def logits_in(output: Any, module: nn.Module | None) -> Tensor:
    """The output itself, its entry "logits", or the one of its matrices that can be the logits."""
    if isinstance(output, Tensor):
        return output
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return named
    parts = list(output.values()) if isinstance(output, Mapping) else output
    matrices = [
        part
        for part in (parts if isinstance(parts, (tuple, list)) else ())
        if isinstance(part, Tensor) and part.dim() == 2 and part.is_floating_point()
    ]
    widths = [each.size(1) for each in matrices]
    if len(matrices) > 1:
        # Features are what a linear layer reads.
        layers = module.modules() if module is not None else ()
        read = {layer.in_features for layer in layers if isinstance(layer, nn.Linear)}
        matrices = [each for each in matrices if each.size(1) not in read]
    is_ordered = not isinstance(output, Mapping)
    if len(matrices) == 1 or (is_ordered and len({each.size(1) for each in matrices}) == 1):
        return matrices[0]
    raise _engine.InputError(
        f"the model returns a {type(output).__name__} with matrices of the widths {widths}, which "
        'does not show what the logits are; return them alone, or in a dict as "logits"'
    )


@dataclass
class Part:
    """Stands for a tensor with a row for each sample."""

    shape: torch.Size
    dtype: torch.dtype


class Layout:
    """How any output lies in a matrix with a row for each sample."""

    def __init__(self, output: Any, samples: int) -> None:
        leaves, self._structure = _pytree.tree_flatten(output)
        self._leaves = [
            Part(leaf.shape[1:], leaf.dtype)
            if isinstance(leaf, Tensor) and leaf.shape[:1] == (samples,)
            else leaf
            if isinstance(leaf, (bool, int, float, str))
            else None
            for leaf in leaves
        ]
        # Whether nothing is lost, such as a sum over the batch.
        self.is_whole = all(
            (own is None) == (leaf is None) for own, leaf in zip(self._leaves, leaves, strict=True)
        )

    def pack(self, output: Any, dtype: torch.dtype) -> Tensor:
        pairs = zip(_pytree.tree_leaves(output), self._leaves, strict=True)
        parts = [
            (leaf.flatten(1) if leaf.dim() > 1 else leaf[:, None]).to(dtype)
            for leaf, own in pairs
            if isinstance(own, Part)
        ]
        if not parts:
            raise _engine.InputError(
                f"the model returns a {type(output).__name__} that holds no tensor with a row for "
                "each image"
            )
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def unpack(self, matrix: Tensor, narrows: bool) -> Any:
        """Floats get the model's own type back only if it `narrows`."""
        widths = [part.shape.numel() for part in self._leaves if isinstance(part, Part)]
        columns = iter(matrix.split(widths, 1) if len(widths) > 1 else [matrix])

        def restored(part: Part) -> Tensor:
            values = next(columns).reshape(len(matrix), *part.shape)
            wanted = narrows or not part.dtype.is_floating_point
            # A copy may be changed in place, which a view of a split may not.
            return values.to(part.dtype if wanted else values.dtype, copy=True).contiguous()

        leaves = [restored(leaf) if isinstance(leaf, Part) else leaf for leaf in self._leaves]
        return _pytree.tree_unflatten(leaves, self._structure)
