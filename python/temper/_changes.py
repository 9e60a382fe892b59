"""Notices that a module has become another function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks
from torch.utils import _pytree

from temper._layers import hidden_settings
from temper._live import on_copy, plain_passes


class ModuleState:
    """The layers, hooks, settings and weights that a module shows."""

    def __init__(self, module: nn.Module) -> None:
        self.layers = list(module.modules())
        tensors = [*module.parameters(), *module.buffers()]
        tensors += [
            value
            for layer in self.layers
            for value in vars(layer).values()
            if isinstance(value, Tensor)
        ]
        self.weights = [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]
        self.tensors = tensors  # held, so that no other comes to lie in their place
        self.has_hooks = bool(module_hooks._global_forward_hooks) or any(
            layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
            for layer in self.layers[1:]
        )
        self.marks = (
            hidden_settings(module),
            self.has_hooks,
            [(id(layer), id(vars(layer).get("forward"))) for layer in self.layers[1:]],
            [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors],
        )
        self.checksum = _checksum(tensors)

    def is_like(self, other: "ModuleState | None") -> bool:
        return bool(other and self.marks == other.marks and self.checksum.equal(other.checksum))


def _checksum(tensors: list[Tensor]) -> Tensor:
    """Sums the bits, as a write through `.data` leaves no mark. A few values show their order."""
    integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}
    bits = [
        # In the order of memory, so that channels-last weights are not copied.
        each.detach()
        .permute(sorted(range(each.dim()), key=each.stride, reverse=True))
        .reshape(-1)
        .view(integers.get(each.element_size(), torch.int8))
        for each in tensors
        if each.device == tensors[0].device and each.layout == torch.strided
    ]
    if not bits:
        return torch.zeros(0)
    samples = [each[:: len(each) // 8 + 1] for each in bits]
    parts = bits if bits[0].is_cpu else [torch.cat(bits)]  # a GPU pays for each launch
    return torch.cat([*samples, *(each.sum(0, keepdim=True, dtype=each.dtype) for each in parts)])


def plain_output(
    call: Callable[[Tensor], Any], images: Tensor, grad_mode: bool = False, tracked: bool = False
) -> Tensor:
    """All tensors that the model's own code returns, in one row.

    They show what `ModuleState` cannot, such as a global that the code reads.
    """
    with plain_passes(), torch.inference_mode(False), torch.set_grad_enabled(grad_mode):
        output = on_copy(call, images.detach().clone().requires_grad_(tracked))
    tensors = [each for each in _pytree.tree_leaves(output) if isinstance(each, Tensor)]
    row = [each.detach().flatten().double().to(images.device) for each in tensors]
    return torch.cat(row).nan_to_num(0, 0, 0) if row else images.new_zeros(0)


def differ(output: Tensor, other: Tensor, tolerance: float) -> bool:
    return output.shape != other.shape or bool((output - other).norm() > tolerance * other.norm())
