"""Robust soft label adversarial distillation (Zi et al., 2021; arXiv:2108.07969).

    python rslad.py TEACHER_RUN RECIPE [KEY=VALUE ...]

The recipe names the data, the student's architecture and the attack.
"""

import sys
from collections.abc import Callable

import temper
import torch
from torch import Tensor, nn
from torch.nn import functional


def divergence(logits: Tensor, soft_labels: Tensor) -> Tensor:
    """KL(soft labels ‖ prediction), for each image."""
    return functional.kl_div(logits.log_softmax(1), soft_labels, reduction="none").sum(1)


class Rslad(temper.Defense):
    """A robust teacher's predictions on the clean images take the place of all labels."""

    def __init__(self, teacher: nn.Module, alpha: float = 5 / 6) -> None:
        super().__init__()
        self.teacher, self.alpha = teacher.eval().requires_grad_(False), alpha

    def loss(
        self, model: nn.Module, batch: temper.Batch, attack: Callable[..., Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            soft_labels = self.teacher(batch.images).softmax(1)
        adversarial = attack(batch.images, soft_labels, objective=divergence)
        clean = divergence(model(batch.images), soft_labels).mean()
        robust = divergence(model(adversarial), soft_labels).mean()
        return (1 - self.alpha) * clean + self.alpha * robust, {"clean": clean, "robust": robust}


if __name__ == "__main__":
    teacher_run, recipe, *pairs = sys.argv[1:]
    settings = dict(pair.split("=", 1) for pair in pairs)
    defense = Rslad(temper.load_model(teacher_run))
    print(temper.train(recipe, defense=defense, name="RSLAD", settings=settings))
