"""Attacks that return each image's nearest adversarial example, however far away it is.

An image stays as it is if it is misclassified already, or if none is found.
"""

import math
from typing import Any

from temper._calls import make_attack
from temper._live import Model
from temper.torchattacks.attack import SearchAttack

__all__ = ["DDN", "FMN", "CarliniWagner", "RayS", "SigmaZero"]


class MinimumNormAttack(SearchAttack):
    supported_mode = ("default", "targeted")

    def __init__(self, model: Model, name: str, norm: str, fast_path: bool) -> None:
        super().__init__(model, fast_path)
        self.name, self.norm, self.seed = name, norm, 0

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def _attacks(self) -> list[Any]:
        given = self._options()
        return [make_attack(self.name, self.norm, math.inf, fast_path=self.fast_path, **given)]


class FMN(MinimumNormAttack):
    """The fast minimum-norm attack (Pintor et al., 2021), in "Linf", "L2", "L1" or "L0"."""

    def __init__(
        self,
        model: Model,
        norm: str = "L2",
        steps: int = 1000,
        step_size: float | None = None,
        *,
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, "fmn", norm, fast_path)
        self.steps, self.step_size = steps, step_size

    def _options(self) -> dict[str, Any]:
        return {"steps": self.steps, "step_size": self.step_size}


class DDN(MinimumNormAttack):
    """Decoupled direction and norm (Rony et al., 2019), in L2. 256 `levels` give 8-bit images."""

    def __init__(
        self, model: Model, steps: int = 1000, levels: int | None = None, *, fast_path: bool = True
    ) -> None:
        super().__init__(model, "ddn", "L2", fast_path)
        self.steps, self.levels = steps, levels

    def _options(self) -> dict[str, Any]:
        return {"steps": self.steps, "levels": self.levels}


class SigmaZero(MinimumNormAttack):
    """Sigma-zero (Cinà et al., 2025), in L0."""

    def __init__(self, model: Model, steps: int = 1000, *, fast_path: bool = True) -> None:
        super().__init__(model, "sigma-zero", "L0", fast_path)
        self.steps = steps

    def _options(self) -> dict[str, Any]:
        return {"steps": self.steps}


class CarliniWagner(MinimumNormAttack):
    """Carlini and Wagner's attack (2017), in L2, with the paper's search for c."""

    def __init__(
        self,
        model: Model,
        c: float = 0.001,
        kappa: float = 0,
        steps: int = 10000,
        lr: float = 0.01,
        rounds: int = 9,
        *,
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, "cw", "L2", fast_path)
        self.c, self.kappa, self.steps, self.lr, self.rounds = c, kappa, steps, lr, rounds

    def _options(self) -> dict[str, Any]:
        options = {"c": self.c, "kappa": self.kappa, "steps": self.steps, "rounds": self.rounds}
        return options | {"step_size": self.lr}


class RayS(MinimumNormAttack):
    """RayS (Chen and Gu, 2020), in L∞. It needs only the predicted class."""

    def __init__(self, model: Model, n_queries: int = 10000, *, fast_path: bool = True) -> None:
        super().__init__(model, "rays", "Linf", fast_path)
        self.n_queries = n_queries

    def _options(self) -> dict[str, Any]:
        return {"steps": self.n_queries}
