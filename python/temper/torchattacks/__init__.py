"""Attacks with the arguments of torchattacks 3.5. `fast_path=False` keeps to plain autograd."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from temper import _engine
from temper._calls import make_attack, require
from temper._live import Model
from temper._objective import Objective
from temper.minimum_norm import CarliniWagner
from temper.torchattacks.attack import Attack, SearchAttack
from temper.torchattacks.steps import BIM, DIFGSM, EOTPGD, FFGSM, FGSM, MIFGSM, PGD, PGDL2, TPGD

__all__ = [
    "APGD", "APGDT", "BIM", "CW", "DIFGSM", "EOTPGD", "FAB", "FFGSM", "FGSM", "MIFGSM", "MM3",
    "PGD", "PGDL2", "TPGD", "AutoAttack", "MultiAttack", "Square",
]  # fmt: skip

_ONLY_IN_TORCHATTACKS = [
    "DeepFool", "EADEN", "EADL1", "GN", "JSMA", "Jitter", "LGV", "NIFGSM", "OnePixel", "PGDRS",
    "PGDRSL2", "PIFGSM", "PIFGSMPP", "Pixle", "RFGSM", "SINIFGSM", "SPSA", "SparseFool", "TIFGSM",
    "UPGD", "VANILA", "VMIFGSM", "VNIFGSM",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _ONLY_IN_TORCHATTACKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # An import would hide the message of an AttributeError.
    raise ImportError(
        f"Temper has no {name} of its own, but torchattacks' runs on the fast path:\n"
        "    import torchattacks\n"
        "    with temper.fast(model) as fast:\n"
        f"        adversarial = torchattacks.{name}(fast)(images, labels)"
    )


class MultiAttack(Attack):
    """Runs attacks in turn, each on the images that the earlier ones have not broken."""

    def __init__(self, attacks: Sequence[Any], verbose: bool = False) -> None:
        if not attacks or any(each.model is not attacks[0].model for each in attacks):
            raise _engine.InputError("MultiAttack needs attacks that are all on one model")
        super().__init__("MultiAttack", attacks[0].model)
        self._normalisation = getattr(attacks[0], "_normalisation", None)
        self.attacks, self.verbose = list(attacks), verbose

    def _seed(self) -> int:
        return 0

    def _perturb(self, model: Any, batch: Any, targets: Tensor | None) -> Tensor:
        found, labels = batch.images.clone(), batch.labels
        left = torch.arange(len(found), device=found.device)
        for attack in self.attacks:
            if len(left) == 0:
                break
            radii = {} if batch.radii is None else {"eps": batch.radii[left]}
            # An attack that has been told of a normalisation takes and gives normalised images.
            normalises = getattr(attack, "_normalisation", None)
            given = attack.normalize(found[left]) if normalises else found[left]
            tried = attack(given, labels[left], **radii)
            tried = attack.inverse_normalize(tried) if normalises else tried
            broken = model.predict(tried) != labels[left]
            found[left[broken]] = tried[broken]
            left = left[~broken]
            if self.verbose:
                print(f"after {attack.attack}: {len(left)} of {len(found)} images are left")
        return found


class CW(CarliniWagner):
    """One round of Carlini and Wagner's attack at a fixed c, far weaker than their search."""

    def __init__(
        self,
        model: Model,
        c: float = 1,
        kappa: float = 0,
        steps: int = 50,
        lr: float = 0.01,
        *,
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, c, kappa, steps, lr, rounds=1, fast_path=fast_path)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"needs_kappa": False}


class _InAnyNorm(SearchAttack):
    def __init__(
        self, model: Model, norm: str, eps: float, seed: int | None, fast_path: bool
    ) -> None:
        require("norm", norm, "Linf", "L2", "L1")
        super().__init__(model, fast_path)
        self.norm, self.eps, self.seed = norm, eps, seed

    def _make(self, name: str, **options: Any) -> Any:
        return make_attack(name, self.norm, self.eps, fast_path=self.fast_path, **options)


class APGD(_InAnyNorm):
    """Auto-PGD on the cross-entropy or the DLR loss (Croce and Hein, 2020).

    With an `objective`, every image takes all steps and gets the point with the highest value.
    """

    _fixed: ClassVar = {"thr_decr": 0.75, "rho": 0.75}
    _takes_start_and_soft_labels = True

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 8 / 255,
        steps: int = 10,
        n_restarts: int = 1,
        seed: int | None = 0,
        loss: str = "ce",
        eot_iter: int = 1,
        rho: float = 0.75,
        verbose: bool = False,
        *,
        objective: Objective | None = None,
        fast_path: bool = True,
    ) -> None:
        require("loss", loss, "ce", "dlr")
        require("rho", rho, 0.75)
        self.objective = objective or "ce"
        super().__init__(model, norm, eps, seed, fast_path)
        self.steps, self.n_restarts, self.loss, self.eot_iter = steps, n_restarts, loss, eot_iter

    def _attacks(self) -> list[Any]:
        options = {"steps": self.steps, "restarts": self.n_restarts, "eot": self.eot_iter}
        return [self._make(f"apgd-{self.loss}", **options)]

    def _maximiser(self) -> Any:
        return self._attacks()[0]


class APGDT(_InAnyNorm):
    """Auto-PGD towards each of the other classes, the most likely first."""

    _fixed: ClassVar = {"thr_decr": 0.75, "rho": 0.75}

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 8 / 255,
        steps: int = 10,
        n_restarts: int = 1,
        seed: int | None = 0,
        eot_iter: int = 1,
        rho: float = 0.75,
        verbose: bool = False,
        n_classes: int = 10,
        *,
        fast_path: bool = True,
    ) -> None:
        require("rho", rho, 0.75)
        super().__init__(model, norm, eps, seed, fast_path)
        self.steps, self.n_restarts, self.eot_iter = steps, n_restarts, eot_iter
        self.n_target_classes = n_classes - 1

    def _attacks(self) -> list[Any]:
        options = {"steps": self.steps, "restarts": self.n_restarts, "eot": self.eot_iter}
        return [self._make("apgd-t", targets=self.n_target_classes, **options)]


class MM3(_InAnyNorm):
    """The minimum-margin attack (Gao et al., 2022): short runs of Auto-PGD towards runners-up."""

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 8 / 255,
        steps: int = 20,
        targets: int = 3,
        seed: int | None = 0,
        *,
        fast_path: bool = True,
    ) -> None:
        super().__init__(model, norm, eps, seed, fast_path)
        self.steps, self.targets = steps, targets

    def _attacks(self) -> list[Any]:
        return [self._make("mm3", steps=self.steps, targets=self.targets)]


class FAB(_InAnyNorm):
    """The fast adaptive boundary attack (Croce and Hein, 2020).

    It returns the first adversarial example within eps, and does not go on to the nearest.
    """

    _fixed: ClassVar = {"alpha_max": 0.1, "eta": 1.05, "beta": 0.9}

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 8 / 255,
        steps: int = 10,
        n_restarts: int = 1,
        alpha_max: float = 0.1,
        eta: float = 1.05,
        beta: float = 0.9,
        verbose: bool = False,
        seed: int | None = 0,
        multi_targeted: bool = False,
        n_classes: int = 10,
        *,
        fast_path: bool = True,
    ) -> None:
        require("alpha_max", alpha_max, 0.1)
        require("eta", eta, 1.05)
        require("beta", beta, 0.9)
        super().__init__(model, norm, eps, seed, fast_path)
        self.steps, self.n_restarts, self.n_target_classes = steps, n_restarts, n_classes - 1
        self.multi_targeted = multi_targeted

    def _attacks(self) -> list[Any]:
        options = {"steps": self.steps, "restarts": self.n_restarts}
        if not self.multi_targeted:
            return [self._make("fab", **options)]
        return [self._make("fab-t", targets=self.n_target_classes, **options)]


class Square(_InAnyNorm):
    """A random search without gradients (Andriushchenko et al., 2020)."""

    _fixed: ClassVar = {"p_init": 0.8, "loss": "margin"}
    _other_names: ClassVar = {"rescale_schedule": "resc_schedule"}

    supported_mode = ("default", "targeted")

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 8 / 255,
        n_queries: int = 5000,
        n_restarts: int = 1,
        p_init: float = 0.8,
        loss: str = "margin",
        resc_schedule: bool = True,
        seed: int | None = 0,
        verbose: bool = False,
        *,
        fast_path: bool = True,
    ) -> None:
        require("p_init", p_init, 0.8)
        require("loss", loss, "margin")
        super().__init__(model, norm, eps, seed, fast_path)
        self.n_queries, self.n_restarts, self.resc_schedule = n_queries, n_restarts, resc_schedule

    def _attacks(self) -> list[Any]:
        options = {"steps": self.n_queries, "restarts": self.n_restarts}
        return [self._make("square", rescale_schedule=self.resc_schedule, **options)]


class AutoAttack(_InAnyNorm):
    """AutoAttack as its authors run it, with 100 steps where torchattacks takes 10."""

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 8 / 255,
        version: str = "standard",
        n_classes: int = 10,
        seed: int | None = None,
        verbose: bool = False,
        *,
        fast_path: bool = True,
    ) -> None:
        require("version", version, "standard", "rand")
        super().__init__(model, norm, eps, seed, fast_path)
        self.version, self.n_classes = version, n_classes

    def _attacks(self) -> list[Any]:
        stages = []
        for name, options in _engine.autoattack_stages(self.version, self.norm):
            if name.endswith("-t"):
                options["targets"] = min(options.get("targets", 9), self.n_classes - 1)
            stages.append(self._make(name, **options))
        return stages
