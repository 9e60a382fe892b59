"""What a call on an attack may say beside its images: an objective, soft labels, radii, a start."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from temper import _engine
from temper._live import Packed

Objective = Callable[[Any, Any], Tensor]


def described(function: Any) -> str:
    """Its name and where it is written."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    code = getattr(function, "__code__", None)
    return f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name


def add_radii_and_start(batch: Any, eps: Any, start: Tensor | None) -> None:
    images = batch.images
    if eps is not None:
        radii = torch.as_tensor(eps, dtype=torch.float64).detach().to(images.device)
        if radii.numel() not in (1, len(images)) or radii.numel() != max(radii.shape, default=1):
            raise _engine.InputError(
                f"eps is {tuple(radii.shape)}, but must be a number, or one for each of the "
                f"{len(images)} images"
            )
        batch.radii = radii.flatten().expand(len(images))
    if start is not None:
        batch.start = start.detach().to(images)


def add_labels(batch: Any, labels: Tensor | None, objective: Any = "ce") -> None:
    """Classes, or each class's share. Without any, all are 0."""
    device = batch.images.device
    if labels is None:
        labels = torch.zeros(len(batch.images), dtype=torch.long)
    if labels.is_floating_point() and labels.dim() == 2:
        if objective in ("kl", "margin"):
            raise _engine.InputError(
                f"the objective '{objective}' would ignore soft labels; 'ce' leads away from them, "
                "as their KL divergence does"
            )
        if not labels.ge(0).all():
            raise _engine.InputError(
                "soft labels must be each class's share, but these are negative or NaN; take the "
                "softmax of logits"
            )
        batch.mixture = labels.detach().to(batch.images)
        labels = labels.argmax(1)
    batch.labels = labels.to(device)


def perturb(
    attack: Any, model: Any, live: Packed | None, batch: Any, objective: Objective, targets: Any
) -> Tensor:
    """Maximises `objective(output, targets)`. `live` has the layout of any but a matrix."""
    count, device = len(batch.images), batch.images.device
    name = f"the objective {described(objective)}"
    if not callable(objective):
        raise _engine.InputError(
            f"the objective is {objective!r}, but must be a function or a name"
        )
    if not attack.takes_any_objective:
        raise _engine.InputError("only PGD, FGSM and APGD on the cross-entropy take an objective")

    def placed(target: Tensor) -> Tensor:
        if target.shape[:1] != (count,):
            raise _engine.InputError(
                f"a target is {tuple(target.shape)}, but needs a row for each of {count} images"
            )
        return target.detach().to(device, copy=target.is_inference())

    def check_gradient(gradient: Tensor | None) -> None:
        if gradient is not None and gradient.isnan().any():
            raise _engine.InputError(
                f"the gradient of {name} is NaN, as that of a root or a norm may be at zero"
            )

    def values_of(matrix: Tensor, rows: Tensor) -> Tensor:
        output = live.last.layout.unpack(matrix, narrows=False) if live else matrix.clone()
        values = objective(output, _pytree.tree_map_only(Tensor, lambda each: each[rows], own))
        if not isinstance(values, Tensor) or values.shape != rows.shape:
            given = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise _engine.InputError(
                f"{name} gives {given}, but must give one value for each of the {len(rows)} images"
            )
        if values.isnan().any():
            raise _engine.InputError(f"{name} gives NaN")
        if matrix.requires_grad:
            matrix.register_hook(check_gradient)
        return values

    with torch.inference_mode(False):
        own = _pytree.tree_map_only(Tensor, placed, targets)
        batch.labels = torch.arange(count, device=device)
        if count > 0 and model.keeps_activations(batch.images[[0, 0]]):
            model = model.off_the_fast_path("it keeps activations, which the objective may read")
    return attack.perturb(model, batch, values_of)
