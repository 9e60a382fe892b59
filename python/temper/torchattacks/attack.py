"""What all of torchattacks' attacks have in common: modes, targets and normalisation."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from temper import _engine, _objective
from temper._calls import fresh_seed, make_batch, narrowed, require
from temper._forward import Forward, replacing
from temper._layers import borrowed
from temper._live import (
    Live,
    Model,
    Packed,
    classifier_of,
    device_of,
    kept_classifier_of,
    make_room_for_training,
    normalised_classifier_of,
    on_copy,
    owner,
    packed_classifier_of,
    search_type,
    unwrapped,
)
from temper._objective import Objective
from temper._outputs import logits_in
from temper.fast_path import fast
from temper.guard import BnStateGuard
from temper.torchattacks import _saving

# Undoing a normalisation rounds, and may leave a pixel this far outside [0, 1].
ROUNDING = 1e-5

# The radii and the start of the present call, which an overridden `forward` does not pass on.
_extras: ContextVar[tuple[Any, Tensor | None]] = ContextVar("extras", default=(None, None))


def _likelihood(logits: Tensor, shares: Tensor) -> Tensor:
    return (logits.log_softmax(1) * shares).sum(1)


def _training_pass(kept_in_eval: tuple[str, ...], model: nn.Module, images: Tensor) -> Any:
    with ExitStack() as undo:
        _let_layers_train(model, kept_in_eval, undo)
        return model(images)


def _let_layers_train(
    module: nn.Module | None, kept_in_eval: tuple[str, ...] | None, undo: ExitStack
) -> None:
    if module is None or kept_in_eval is None:
        return
    for layer in module.modules():
        if not layer.training and not any(kind in type(layer).__name__ for kind in kept_in_eval):
            undo.callback(setattr, layer, "training", False)
            layer.training = True


class Attack:
    """A call returns detached images on the model's device, and leaves no trace on the model."""

    supported_mode: tuple[str, ...] = ("default",)

    # torchattacks' attributes that have only one value here, and those that have another name.
    _fixed: ClassVar[dict[str, Any]] = {}
    _other_names: ClassVar[dict[str, str]] = {}

    # What is maximised: "ce", "kl" or "margin", or a function of the output and the targets.
    objective: Objective | str = "ce"
    _takes_start_and_soft_labels = False

    save = _saving.save
    load = staticmethod(_saving.load)

    def __init__(self, name: str, model: Model, fast_path: bool = True) -> None:
        self.attack = name
        self.model = model
        self.fast_path = fast_path
        self.attack_mode = "default"
        self._device: torch.device | None = None
        self._targets_of: Callable[[Tensor, Tensor], Tensor] | None = None
        self._normalisation: tuple[Tensor, Tensor] | None = None
        self._batch_norm = "eval"
        # The kinds of layer that stay in eval mode while the others train; None if none trains.
        self._kept_in_eval: tuple[str, ...] | None = None
        self._in_call = False
        vars(self).update(self._fixed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed:
            require(name, value, self._fixed[name])
        super().__setattr__(self._other_names.get(name, name), value)

    def __getattr__(self, name: str) -> Any:
        if name in self._other_names:
            return getattr(self, self._other_names[name])
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def device(self) -> torch.device:
        return self._device or device_of(self.model, torch.device("cpu"))

    @device.setter
    def device(self, device: torch.device | str | None) -> None:
        self._device = None if device is None else torch.device(device)

    def __call__(
        self, images: Tensor, labels: Any = None, *, eps: Any = None, start: Tensor | None = None
    ) -> Tensor:
        """`labels` are classes, each class's share, or the targets of an objective.

        `eps` is a radius for this call, or one for each image, and steps change in proportion.
        `start` holds the points to begin at.
        """
        if start is not None and not self._takes_start_and_soft_labels:
            raise _engine.InputError(f"{self.attack} takes no start; PGD and APGD do")
        if start is not None and self._normalisation:
            start = self.inverse_normalize(start)
        device = self._device or device_of(self.model, images.device)
        pixels = images.detach().to(device, search_type(self.model, images))
        if self._normalisation:
            pixels = self.inverse_normalize(pixels)
            inside = pixels.clamp(0, 1)
            pixels = torch.where((pixels - inside).abs() < ROUNDING, inside, pixels)
        with ExitStack() as undo:
            undo.enter_context(borrowed(owner(self.model), self._kept_in_eval is not None))
            undo.callback(setattr, self, "_in_call", self._in_call)
            self._in_call = True
            undo.callback(_extras.reset, _extras.set((eps, start)))
            if self._overrides("forward") and isinstance(self.model, nn.Module):
                undo.enter_context(BnStateGuard(self.model, self._batch_norm == "batch"))
                _let_layers_train(owner(self.model), self._kept_in_eval, undo)
                if self.fast_path and self._kept_in_eval is None:
                    undo.enter_context(fast(self.model))
                else:
                    undo.enter_context(replacing(Forward(self.model)))
            placed = labels.to(device) if isinstance(labels, Tensor) else labels
            found = self.forward(pixels, placed).detach()
        make_room_for_training(self.model, len(found))
        return narrowed(self.normalize(found) if self._normalisation else found, images)

    def forward(self, images: Tensor, labels: Any = None) -> Tensor:
        """The attack on images in [0, 1]. A subclass may override it, or `get_logits`."""
        if not isinstance(self.objective, str):
            return self._maximise(images, labels, self.objective)
        if not isinstance(labels, Tensor) and (labels is not None or self.objective != "kl"):
            raise _engine.InputError(
                f"the labels are {type(labels).__name__}, but must be a tensor"
            )
        if isinstance(radius := getattr(self, "eps", None), Tensor) and radius.numel() > 1:
            raise _engine.InputError(
                "an attack has one eps; give each image's as attack(images, labels, eps=radii)"
            )
        targets = self._targets_of(images, labels) if self._targets_of else None
        if targets is not None and targets.is_floating_point() and targets.dim() == 2:
            return self._maximise(images, targets, _likelihood)
        batch = self._batch(images, targets)
        _objective.add_labels(batch, labels, getattr(self, "objective", "ce"))
        if batch.mixture is not None and not self._takes_start_and_soft_labels:
            raise _engine.InputError(f"{self.attack} takes no soft labels; PGD and APGD do")
        return self._perturb(self._classifier(images), batch, targets)

    def get_logits(self, inputs: Tensor, labels: Tensor | None = None) -> Tensor:
        return logits_in(self._output(inputs), owner(self.model))

    def _output(self, inputs: Tensor) -> Any:
        normalises = self._normalisation and self._in_call
        return on_copy(unwrapped(self.model), self.normalize(inputs) if normalises else inputs)

    def get_target_label(self, inputs: Tensor, labels: Tensor) -> Tensor:
        if not self._targets_of:
            raise _engine.InputError("the attack has no targets; set a targeted mode first")
        return self._targets_of(inputs, labels)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(Attack, method)

    def _seed(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has to define forward")

    def _perturb(self, model: Any, batch: Any, targets: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _maximiser(self) -> Any:
        """The engine's attack for an objective of the user's."""
        raise _engine.InputError(f"{self.attack} takes no objective; PGD and APGD do")

    def _batch(self, images: Tensor, targets: Tensor | None = None) -> Any:
        batch = make_batch(
            images, torch.zeros(len(images), dtype=torch.long), self._seed(), targets
        )
        _objective.add_radii_and_start(batch, *_extras.get())
        return batch

    def _maximise(self, images: Tensor, targets: Any, objective: Objective) -> Tensor:
        if self._targets_of and objective is not _likelihood:
            raise _engine.InputError(
                "an objective says what to aim at, so it takes no targeted mode"
            )
        if objective is _likelihood:
            model, live = self._classifier(images), None
        elif self._needs_python() or self._normalisation:
            live = Packed(lambda: self.model, lambda _, points: self._pass(points, whole=True))
            model = _engine.Classifier(live)
        else:
            model, live = packed_classifier_of(self.model)
        batch = self._batch(images)
        return _objective.perturb(self._maximiser(), model, live, batch, objective, targets)

    def _needs_python(self) -> bool:
        return self._overrides("get_logits") or self._kept_in_eval is not None

    def _pass(self, images: Tensor, whole: bool = False) -> Any:
        with ExitStack() as undo:
            _let_layers_train(owner(self.model), self._kept_in_eval, undo)
            takes_all = whole and not self._overrides("get_logits")
            return self._output(images) if takes_all else self.get_logits(images)

    def _classifier(self, pixels: Tensor) -> Any:
        kept, is_own_pass = self._kept_in_eval, self._overrides("get_logits") or self._normalisation
        if kept is not None and not is_own_pass and isinstance(self.model, nn.Module):
            return kept_classifier_of(self.model, kept, partial(_training_pass, kept))
        if self._needs_python():
            return _engine.Classifier(
                Live(lambda: self.model, lambda _, images: self._pass(images))
            )
        if not self._normalisation:
            return classifier_of(self.model)
        return normalised_classifier_of(self.model, *self._normalisation, like=pixels)

    def set_model(self, model: Model) -> None:
        self.model = model

    def set_device(self, device: torch.device | str) -> None:
        self.device = torch.device(device)

    def set_normalization_used(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Says that images and results are normalised. Epsilon stays in pixels of [0, 1]."""
        shaped = [
            torch.as_tensor(part, dtype=torch.float64).view(1, -1, 1, 1) for part in (mean, std)
        ]
        self._normalisation = shaped[0], shaped[1]

    def normalize(self, images: Tensor) -> Tensor:
        mean, std = self._normalisation_for(images)
        return (images - mean) / std

    def inverse_normalize(self, images: Tensor) -> Tensor:
        mean, std = self._normalisation_for(images)
        return images * std + mean

    def _normalisation_for(self, images: Tensor) -> list[Tensor]:
        if not self._normalisation:
            raise _engine.InputError("call set_normalization_used first")
        return [part.to(images) for part in self._normalisation]

    def set_model_training_mode(
        self,
        model_training: bool = False,
        batchnorm_training: bool = False,
        dropout_training: bool = False,
    ) -> None:
        """Attacks the model in train mode. BatchNorm's running statistics still never move."""
        kept = ("BatchNorm",) if dropout_training else ("BatchNorm", "Dropout")
        if not isinstance(self, StepAttack):
            require("batchnorm_training", model_training and batchnorm_training, False)
        self._kept_in_eval = kept if model_training else None
        self._batch_norm = "batch" if model_training and batchnorm_training else "eval"

    @property
    def targeted(self) -> bool:
        return self._targets_of is not None

    def get_mode(self) -> str:
        return self.attack_mode

    def set_mode_default(self) -> None:
        self.attack_mode, self._targets_of = "default", None

    def set_mode_targeted_by_function(
        self, target_map_function: Callable[[Tensor, Tensor], Tensor], quiet: bool = False
    ) -> None:
        """Aims at `target_map_function(images, labels)`."""
        self._aim("custom", target_map_function, quiet)

    def set_mode_targeted_by_label(self, quiet: bool = False) -> None:
        """Takes the labels of a call as its targets."""
        self._aim("label", lambda _images, labels: labels, quiet)

    def set_mode_targeted_random(self, quiet: bool = False) -> None:
        """Aims at a random class other than the label."""

        def other_class(images: Tensor, labels: Tensor) -> Tensor:
            classes = self._classifier(images).plain_logits(images[:1]).size(1)
            return (labels + torch.randint(1, classes, labels.shape).to(labels)) % classes

        self._aim("random", other_class, quiet)

    def set_mode_targeted_least_likely(self, kth_min: int = 1, quiet: bool = False) -> None:
        """Aims at the class with the k-th lowest logit, apart from the label."""

        def unlikely_class(images: Tensor, labels: Tensor) -> Tensor:
            logits = self._classifier(images).plain_logits(images)
            require("kth_min", kth_min, *range(1, logits.size(1)))
            return logits.scatter(1, labels[:, None], torch.inf).kthvalue(kth_min, 1).indices

        self._aim("least-likely", unlikely_class, quiet)

    def _aim(self, how: str, targets_of: Callable[[Tensor, Tensor], Tensor], quiet: bool) -> None:
        if "targeted" not in self.supported_mode:
            raise _engine.InputError(f"{type(self).__name__} has no targeted mode")
        self.attack_mode, self._targets_of = f"targeted({how})", targets_of
        if not quiet:
            print(f"The attack is now {self.attack_mode}.")


class StepAttack(Attack):
    """One that takes all of its steps on every image, and returns the last point."""

    supported_mode: tuple[str, ...] = ("default", "targeted")
    _takes_start_and_soft_labels = True
    random_start = False

    def __init__(self, model: Model, objective: Objective | str, fast_path: bool) -> None:
        super().__init__(type(self).__name__, model, fast_path)
        self.objective = objective

    def _attack(self, **common: Any) -> Any:
        raise NotImplementedError

    def _seed(self) -> int:
        return fresh_seed() if self.random_start else 0

    def _maximiser(self) -> Any:
        return self._attack(fast_path=self.fast_path, batch_norm=self._batch_norm)

    def _perturb(self, model: Any, batch: Any, targets: Tensor | None) -> Tensor:
        return self._maximiser().perturb(model, batch, self.objective)


class SearchAttack(Attack):
    """One that leaves an image as it is unless it finds an adversarial example for it."""

    seed: int | None

    def __init__(self, model: Model, fast_path: bool) -> None:
        super().__init__(type(self).__name__, model, fast_path)

    def _attacks(self) -> list[Any]:
        raise NotImplementedError

    def _seed(self) -> int:
        return fresh_seed() if self.seed is None else int(self.seed)

    def _perturb(self, model: Any, batch: Any, targets: Tensor | None) -> Tensor:
        require("objective", self.objective, "ce")
        images = batch.images
        predictions = model.predict(images)
        left = predictions == batch.labels if targets is None else predictions != targets
        size = max(1, len(images))
        return _engine.cascade(self._attacks(), model, batch, left, size, images.device)[0]
