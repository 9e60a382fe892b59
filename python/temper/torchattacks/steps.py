"""The attacks that take all of their steps on every image."""

from typing import Any, ClassVar

from temper._calls import fresh_seed, make_attack, require
from temper._live import Model
from temper._objective import Objective
from temper.torchattacks.attack import StepAttack


class FGSM(StepAttack):
    """One step along the gradient's sign (Goodfellow et al., 2015)."""

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        *,
        objective: Objective | str = "ce",
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, objective, fast_path)
        self.eps = eps

    def _attack(self, **common: Any) -> Any:
        return make_attack("fgsm", "linf", self.eps, **common)


class PGD(StepAttack):
    """Projected gradient descent in L∞ (Madry et al., 2018).

    Of several `restarts`, an image keeps the first that breaks it, or else the one with the highest
    objective. `momentum` is the share of the earlier gradients that a step keeps. `diversity` is
    the chance that a step sees a smaller copy of the image.
    """

    norm = "Linf"
    eot_iter = 1
    resize_rate = 0.9

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 2 / 255,
        steps: int = 10,
        random_start: bool = True,
        *,
        objective: Objective | str = "ce",
        restarts: int = 1,
        momentum: float = 0,
        diversity: float = 0,
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, objective, fast_path)
        self.eps, self.alpha, self.steps, self.random_start = eps, alpha, steps, random_start
        self.restarts, self.momentum, self.diversity = restarts, momentum, diversity

    def _seed(self) -> int:
        return fresh_seed() if self.random_start or self.diversity else 0

    def _attack(self, **common: Any) -> Any:
        random = "gaussian" if self.objective == "kl" else "uniform"
        options = {
            "steps": self.steps,
            # A sweep of eps from 0 often has alpha in proportion.
            "step_size": self.alpha if self.eps else None,
            "start": random if self.random_start else "clean",
            "restarts": self.restarts,
            "momentum": self.momentum,
            "diversity": self.diversity,
            "least_scale": self.resize_rate,
            "eot": self.eot_iter,
        }
        return make_attack("pgd", self.norm, self.eps, **options, **common)


class PGDL2(PGD):
    """Projected gradient descent in L2."""

    _fixed: ClassVar = {"eps_for_division": 1e-10}

    norm = "L2"

    def __init__(
        self,
        model: Model,
        eps: float = 1.0,
        alpha: float = 0.2,
        steps: int = 10,
        random_start: bool = True,
        eps_for_division: float = 1e-10,
        *,
        objective: Objective | str = "ce",
        restarts: int = 1,
        momentum: float = 0,
        diversity: float = 0,
        fast_path: bool = True,
    ) -> None:
        require("eps_for_division", eps_for_division, 1e-10)
        super().__init__(
            model, eps, alpha, steps, random_start, objective=objective, fast_path=fast_path
        )
        self.restarts, self.momentum, self.diversity = restarts, momentum, diversity


class BIM(PGD):
    """PGD from the clean image (Kurakin et al., 2017). 0 `steps` means the paper's number."""

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 2 / 255,
        steps: int = 10,
        *,
        objective: Objective | str = "ce",
        fast_path: bool = True,
    ) -> None:
        steps = steps or int(min(eps * 255 + 4, 1.25 * eps * 255))
        super().__init__(model, eps, alpha, steps, False, objective=objective, fast_path=fast_path)


class FFGSM(PGD):
    """One long step from a random start (Wong et al., 2020)."""

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 10 / 255,
        *,
        objective: Objective | str = "ce",
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, eps, alpha, 1, objective=objective, fast_path=fast_path)


class EOTPGD(PGD):
    """PGD on the mean gradient of several passes (Athalye et al., 2018)."""

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 2 / 255,
        steps: int = 10,
        eot_iter: int = 2,
        random_start: bool = True,
        *,
        objective: Objective | str = "ce",
        fast_path: bool = True,
    ) -> None:
        super().__init__(
            model, eps, alpha, steps, random_start, objective=objective, fast_path=fast_path
        )
        self.eot_iter = eot_iter


class MIFGSM(PGD):
    """BIM with momentum (Dong et al., 2018)."""

    _other_names: ClassVar = {"decay": "momentum"}

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 2 / 255,
        steps: int = 10,
        decay: float = 1.0,
        *,
        objective: Objective | str = "ce",
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, eps, alpha, steps, False, objective=objective, fast_path=fast_path)
        self.momentum = decay


class DIFGSM(PGD):
    """BIM with input diversity (Xie et al., 2019). Each image has draws of its own."""

    _other_names: ClassVar = {"decay": "momentum", "diversity_prob": "diversity"}

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 2 / 255,
        steps: int = 10,
        decay: float = 0.0,
        resize_rate: float = 0.9,
        diversity_prob: float = 0.5,
        random_start: bool = False,
        *,
        objective: Objective | str = "ce",
        fast_path: bool = True,
    ) -> None:
        super().__init__(
            model, eps, alpha, steps, random_start, objective=objective, fast_path=fast_path
        )
        self.momentum, self.diversity, self.resize_rate = decay, diversity_prob, resize_rate


class TPGD(PGD):
    """The attack of TRADES (Zhang et al., 2019), which needs no labels."""

    supported_mode = ("default",)

    def __init__(
        self,
        model: Model,
        eps: float = 8 / 255,
        alpha: float = 2 / 255,
        steps: int = 10,
        *,
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, eps, alpha, steps, objective="kl", fast_path=fast_path)
