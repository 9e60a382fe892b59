"""AutoAttack with the arguments of its authors' package."""

import copy
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from temper import _engine
from temper._calls import fresh_seed, make_attack, make_batch, narrowed, require
from temper._layers import borrowed
from temper._live import Model, classifier_of, device_of, owner, search_type, state_digest

__all__ = ["AutoAttack"]

# For a randomised model, as in `temper.evaluate`.
DRAWS, EOT_PASSES = 21, 20
PLUS = ["apgd-ce", "apgd-dlr", "fab", "square", "apgd-t", "fab-t"]

Perturb = Callable[[Tensor, Tensor], Tensor]


# With slots, assigning a setting that Temper does not have is an error that names it.
@dataclass(slots=True)
class Apgd:
    n_restarts: int
    n_iter: int = 100
    eot_iter: int = 1
    perturb: Perturb | None = field(default=None, repr=False)


@dataclass(slots=True)
class Targeted:
    n_restarts: int
    n_iter: int = 100
    n_target_classes: int = 9
    perturb: Perturb | None = field(default=None, repr=False)


@dataclass(slots=True)
class Square:
    n_restarts: int = 1
    n_queries: int = 5000
    perturb: Perturb | None = field(default=None, repr=False)


def _behaviour(model: Any, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """What tells a model from another with the same weights, or from itself with BPDA."""
    step = make_attack("fgsm", "linf", 0.01, fast_path=False)
    try:
        signs = step.perturb(model, make_batch(images, labels, 0), "margin") - images
    except (_engine.InputError, RuntimeError):  # it gives no gradient
        signs = torch.zeros_like(images)
    return {"logits": model.plain_logits(images).nan_to_num(0, 0, 0).cpu(), "signs": signs.cpu()}


def _differ(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> bool:
    # Another device turns the signs of a few small gradients.
    return any(
        ours[key].shape != theirs[key].shape
        or (ours[key] - theirs[key].cpu()).norm() > share * ours[key].norm()
        for key, share in (("logits", 1e-3), ("signs", 0.5))
        if key in ours and key in theirs
    )


class AutoAttack:
    """Runs each of `attacks_to_run` on the samples that are still robust (Croce and Hein, 2020).

    `apgd`, `apgd_targeted`, `fab` and `square` hold their settings. `device` is where a plain
    function computes; a module is attacked where it is.
    """

    def __init__(
        self,
        model: Model,
        norm: str = "Linf",
        eps: float = 0.3,
        seed: int | None = None,
        verbose: bool = True,
        attacks_to_run: list[str] | None = None,
        version: str = "standard",
        is_tf_model: bool = False,
        device: torch.device | str | None = None,
        log_path: str | Path | None = None,
    ) -> None:
        require("norm", norm, "Linf", "L2", "L1")
        require("version", version, "standard", "plus", "rand", "custom")
        require("is_tf_model", is_tf_model, False)
        if attacks_to_run and version != "custom":
            raise _engine.InputError('attacks_to_run needs version="custom"')
        self.model, self.norm, self.epsilon, self.seed = model, norm, eps, seed
        self.verbose, self.version, self.device, self.log_path = verbose, version, device, log_path
        is_listed = version in ("standard", "rand")
        stages = dict(_engine.autoattack_stages(version, norm) if is_listed else [])
        self.attacks_to_run = list(attacks_to_run or (PLUS if version == "plus" else stages))
        # The authors' APGD and FAB have five restarts until a version says otherwise.
        restarts = 1 if is_listed else 5
        first, targeted = stages.get("apgd-ce", {}), stages.get("apgd-t", {})
        self.apgd = Apgd(first.get("restarts", restarts), eot_iter=first.get("eot", 1))
        self.apgd_targeted = Targeted(1, n_target_classes=targeted.get("targets", 9))
        self.fab, self.square = Targeted(restarts), Square()
        self.apgd.perturb = partial(self._alone, "apgd-ce")
        self.apgd_targeted.perturb = partial(self._alone, "apgd-t")
        self.fab.perturb = partial(self._alone, "fab-t" if version == "standard" else "fab")
        self.square.perturb = partial(self._alone, "square")

    def get_logits(self, x: Tensor) -> Tensor:
        device = device_of(self.model, torch.device(self.device or x.device))
        with borrowed(owner(self.model)):
            return classifier_of(self.model).plain_logits(x.to(device, search_type(self.model, x)))

    def clean_accuracy(self, x_orig: Tensor, y_orig: Tensor, bs: int = 250) -> float:
        logits = torch.cat([self.get_logits(part).cpu() for part in x_orig.split(bs)])
        is_correct = (logits.argmax(1) == y_orig.cpu()) & ~logits.isnan().any(1)
        accuracy = is_correct.double().mean().item()
        self._log(f"clean accuracy: {accuracy:.2%}")
        return accuracy

    def run_standard_evaluation_individual(
        self, x_orig: Tensor, y_orig: Tensor, bs: int = 250, return_labels: bool = False
    ) -> dict[str, Any]:
        """What `run_standard_evaluation` returns, for each of the attacks by itself."""
        return {
            name: self._only(name).run_standard_evaluation(x_orig, y_orig, bs, return_labels)
            for name in self.attacks_to_run
        }

    def _only(self, name: str) -> "AutoAttack":
        other = copy.copy(self)
        other.version, other.attacks_to_run = "custom", [name]
        return other

    def _alone(self, name: str, x: Tensor, y: Tensor) -> Any:
        other = self._only(name)
        other.verbose, other.log_path = False, None
        return other.run_standard_evaluation(x, y)

    def run_standard_evaluation(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int = 250,
        return_labels: bool = False,
        state_path: str | Path | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The images, with an adversarial example in the place of each that has one.

        `state_path` is saved after each attack, and a later call goes on from it.
        """
        if not self.attacks_to_run or len(x_orig) == 0:
            raise _engine.InputError("attacks_to_run and the images must not be empty")
        with borrowed(owner(self.model)):
            return self._evaluate(x_orig, y_orig, bs, return_labels, state_path)

    def _evaluate(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int,
        return_labels: bool,
        state_path: str | Path | None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        model = classifier_of(self.model)
        device = device_of(self.model, torch.device(self.device or x_orig.device))
        images = x_orig.detach().to(search_type(self.model, x_orig))
        labels = y_orig.to(images.device)
        few = images[:4].to(device)
        names, eot, behaviour = self.attacks_to_run, self.apgd.eot_iter, {}
        if model.is_randomised(few):
            # One pass of it is wrong by chance, which would count as an adversarial example.
            model, eot = model.voting(DRAWS), eot if eot > 1 else EOT_PASSES
            names = ["apgd-ce", "apgd-dlr"] if self.version == "standard" else names
            self._log(
                f"the model is randomised, so gradients are the mean of {eot} passes, "
                f"and verdicts the majority of {DRAWS}."
            )
        elif state_path:
            behaviour = _behaviour(model, few, labels[:4])
        attacks = {name: self._attack(name, eot) for name in names}

        def predict(points: Tensor) -> Tensor:
            parts = [model.predict(part.to(device)) for part in points.split(bs)]
            return torch.cat(parts).to(images.device)

        self._log(f"using {self.version} version including {', '.join(attacks)}.")
        robust = predict(images) == labels
        self._log(f"initial accuracy: {robust.float().mean():.2%}")
        seed = fresh_seed() if self.seed is None else self.seed
        state: dict[str, Any] = {
            "seed": seed,
            "done": [],
            "robust": robust,
            "images": images.clone(),
        }
        if state_path:
            state = self._resumed(
                Path(state_path), state | {"behaviour": behaviour}, images, labels
            )
        for name, attack in attacks.items():
            if name not in state["done"]:
                batch = make_batch(state["images"], labels, state["seed"])
                state["images"], state["robust"] = _engine.cascade(
                    [attack], model, batch, state["robust"], bs, device
                )
                state["done"].append(name)
                if state_path:
                    torch.save(state, f"{state_path}.partial")
                    os.replace(f"{state_path}.partial", state_path)
                self._log(
                    f"robust accuracy after {name.upper()}: {state['robust'].float().mean():.2%}"
                )
        self._log(f"robust accuracy: {state['robust'].float().mean():.2%}")
        found = narrowed(state["images"], x_orig)
        return (found, predict(state["images"])) if return_labels else found

    def _attack(self, name: str, eot: int) -> Any:
        require("attacks_to_run", name, "apgd-ce", "apgd-dlr", "apgd-t", "fab", "fab-t", "square")
        if name == "square":
            options = {"steps": self.square.n_queries, "restarts": self.square.n_restarts}
        elif name == "fab":
            options = {"steps": self.fab.n_iter, "restarts": self.fab.n_restarts}
        elif name.endswith("-t"):
            own = self.fab if name == "fab-t" else self.apgd_targeted
            options = {
                "steps": own.n_iter,
                # The authors' targeted FAB always has one run.
                "restarts": 1 if name == "fab-t" else own.n_restarts,
                "targets": own.n_target_classes,
            }
        else:
            options = {
                "steps": self.apgd.n_iter,
                "restarts": self.apgd.n_restarts,
                "eot": eot,
            }
        return make_attack(name, self.norm, self.epsilon, **options)

    def _resumed(
        self, file: Path, state: dict[str, Any], images: Tensor, labels: Tensor
    ) -> dict[str, Any]:
        data = hashlib.sha256(images.cpu().contiguous().numpy().data)
        data.update(labels.cpu().contiguous().numpy().data)
        state["of"] = {
            "model": state_digest(self.model),
            "data": data.hexdigest(),
            "threat": f"{self.norm} {self.epsilon}",
            "seed": self.seed,
            "attacks": repr(
                (self.attacks_to_run, self.apgd, self.apgd_targeted, self.fab, self.square)
            ),
        }
        if not file.exists():
            return state
        try:
            stored = torch.load(file, images.device, weights_only=True)
            different = [key for key, value in state["of"].items() if stored["of"][key] != value]
        except Exception as error:
            raise _engine.InputError(f"{file} is not a state that Temper saved") from error
        if not different and _differ(state["behaviour"], stored.get("behaviour", {})):
            different = ["model"]
        if different:
            raise _engine.InputError(f"{file} was saved for another {' and '.join(different)}")
        self._log(f"going on from {file}, after {', '.join(stored['done'])}")
        return stored

    def _log(self, line: str) -> None:
        if self.verbose:
            print(line, flush=True)
        if self.log_path:
            with open(self.log_path, "a", encoding="utf-8") as log:
                print(line, file=log)
