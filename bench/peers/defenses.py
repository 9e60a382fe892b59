"""PGD-AT and TRADES as a researcher writes them in PyTorch. The caller draws the noise."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div


@dataclass(frozen=True)
class Linf:
    eps: float = 8 / 255
    step_size: float = 2 / 255
    steps: int = 10


def ascend(
    model: nn.Module, clean: Tensor, start: Tensor, loss: Callable[[Tensor], Tensor], attack: Linf
) -> Tensor:
    point = start
    for _ in range(attack.steps):
        point = point.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(model(point)), point)
        point = point.detach() + attack.step_size * gradient.sign()
        point = point.clamp(clean - attack.eps, clean + attack.eps).clamp(0, 1)
    return point


def pgd(model: nn.Module, images: Tensor, labels: Tensor, uniform: Tensor, attack: Linf) -> Tensor:
    """`uniform` lies in [0, 1)."""
    start = (images + attack.eps * (2 * uniform - 1)).clamp(0, 1)
    return ascend(model, images, start, lambda z: cross_entropy(z, labels, reduction="sum"), attack)


def pgd_at(
    model: nn.Module, images: Tensor, labels: Tensor, uniform: Tensor, attack: Linf
) -> Tensor:
    adversarial = pgd(model.eval(), images, labels, uniform, attack)
    return cross_entropy(model.train()(adversarial), labels)


def summed_kl(clean_logits: Tensor, logits: Tensor) -> Tensor:
    return kl_div(logits.log_softmax(1), clean_logits.softmax(1), reduction="sum")


def trades(
    model: nn.Module, images: Tensor, labels: Tensor, normal: Tensor, attack: Linf, beta: float = 6
) -> Tensor:
    with torch.no_grad():
        anchor = model.eval()(images)
    start = images + 0.001 * normal
    adversarial = ascend(model, images, start, lambda z: summed_kl(anchor, z), attack)
    clean_logits = model.train()(images)
    drift = summed_kl(clean_logits, model(adversarial)) / len(images)
    return cross_entropy(clean_logits, labels) + beta * drift
