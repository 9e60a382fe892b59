"""What the engine calls for a defense that is written in Python."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from temper import _attributes, _engine, _objective, _stored
from temper._components import imported
from temper._defense_keys import with_keys
from temper._engine_module import EngineModule, Normalisation, module_for
from temper._forward import Forward, replacing
from temper._layers import keeping_modes
from temper._live import TrainedModel, packed_classifier_of, uncompiled
from temper._trained import copied_module
from temper.defense import Batch, Defense

_INTERNAL = {*vars(nn.Module()), "_built_with"} - {"training"}


class Chosen:
    """The defense that `train` was given, if any. It learns which copy of that is trained."""

    def __init__(self, defense: Any = None, has_labels: bool = True) -> None:
        self.given, self.has_labels = defense, has_labels
        self.trained: Any = None


def settled(
    chosen: Chosen | None, keys: dict[str, Any]
) -> tuple[Callable[[torch.device], "Method"], dict[str, Any]]:
    """A function that makes the defense on a device, and the recipe's keys with every default."""
    chosen = chosen or Chosen()
    code = keys.pop("code")
    defense = imported(code, "defense") if chosen.given is None else chosen.given
    make: Callable[[], Any]
    if isinstance(defense, Defense) or (isinstance(defense, type) and issubclass(defense, Defense)):
        make, keys = with_keys(defense, keys)
    elif keys:
        raise _engine.InputError(
            f"unknown key 'defense.{next(iter(keys))}'; a function has none, but the arguments of "
            "a temper.Defense are keys"
        )
    else:
        make = lambda: copied_module(defense) if isinstance(defense, nn.Module) else defense  # noqa: E731
    return lambda device: Method(make(), chosen, device), keys | {"code": code}


class Method:
    # Set by the engine before a Defense's loss on a module of the user's.
    normalisation: Normalisation = ((), (), False)

    def __init__(self, defense: Any, chosen: Chosen, device: torch.device) -> None:
        self.defense, self.chosen, self.device = defense, chosen, device
        self.takes_module = isinstance(defense, Defense)
        self.state = defense.to(device) if isinstance(defense, nn.Module) else nn.Module()
        self.parameters = {
            name: weight for name, weight in self.state.named_parameters() if weight.requires_grad
        }
        self.buffers = dict(self.state.named_buffers())
        self.module: nn.Module | None = None
        self.unstored = {
            place: value for place, value in self._plain_attributes() if isinstance(value, int)
        }

    def loss(
        self, classifier: Any, own: nn.Module | None, batch: Any, attack: Any, step: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Without an `attack`, the loss is only being told from others."""
        self.chosen.trained = self.defense
        try:
            result = self._call(classifier, own, batch, attack, step)
        except Exception:
            if attack is not None:
                raise
            # It may need a real batch. Any other cause comes again in the first step.
            return torch.tensor(torch.nan), {}
        total, terms = result if isinstance(result, tuple) else (result, {})
        if not torch.is_tensor(total) or total.dim() != 0:
            raise _engine.InputError(
                "the loss must be a tensor of one number: the mean over the batch"
            )
        return total, {name: torch.as_tensor(term).to(total.device) for name, term in terms.items()}

    def _call(
        self, classifier: Any, own: nn.Module | None, batch: Any, attack: Any, step: int
    ) -> Any:
        labels = batch.labels if self.chosen.has_labels else None
        if not self.takes_module:
            perturb = _attack_in_step(attack, classifier, None, batch)
            return self.defense(TrainedModel(classifier), batch.images, labels, perturb)
        if self.module is None:
            self.module = module_for(classifier, own, self.normalisation)
        with ExitStack() as undo:
            if isinstance(self.module, EngineModule):
                self.module.take_modes()
                undo.callback(self.module.give_modes)
            else:
                undo.enter_context(replacing(Forward(self.module)))
            undo.enter_context(keeping_modes(self.module))
            undo.enter_context(uncompiled())
            perturb = _attack_in_step(
                attack, classifier, None if own is None else self.module, batch
            )
            samples = Batch(batch.images, labels, batch.samples, max(batch.epoch, 1), step)
            return self.defense.loss(self.module, samples, perturb)

    def settle_state(self) -> None:
        """The engine knows each buffer by the tensor that it had at first."""
        for name, present in self.state.named_buffers():
            first = self.buffers.get(name)
            if first is None or first.shape != present.shape:
                raise _engine.InputError(
                    f"the defense's buffer '{name}' is new or has another shape; register it with "
                    "its final shape in the constructor"
                )
            if present is not first:
                first.data.copy_(present.detach())
                layer, _, key = name.rpartition(".")
                self.state.get_submodule(layer)._buffers[key] = first
        for name, weight in self.state.named_parameters():
            if weight.requires_grad and self.parameters.get(name) is not weight:
                raise _engine.InputError(
                    f"the defense's parameter '{name}' is new, and would not be trained; make it "
                    "in the constructor"
                )

    def _plain_attributes(self) -> Iterator[tuple[tuple[str, str], Any]]:
        """Each with its layer and name, and encoded, or else as a fingerprint."""
        for name, layer in self.state.named_modules() if self.state is self.defense else ():
            for key, value in vars(layer).items():
                if key in _INTERNAL:
                    continue
                try:
                    yield (name, key), _attributes.encoded(value)
                except TypeError:
                    yield (name, key), _attributes.fingerprint(value)

    def save(self) -> bytes:
        """Its plain attributes, such as a counter. None stands for one that is lost."""
        if self.state is not self.defense:
            return b""
        return _stored.to_bytes(
            {
                place: None if isinstance(value, int) else value
                for place, value in self._plain_attributes()
                if not isinstance(value, int) or value != self.unstored.get(place, value)
            }
        )

    def load(self, saved: bytes) -> None:
        self.chosen.trained = self.defense
        stored = _stored.from_bytes(saved, self.device) if saved else {}
        for (name, key), value in stored.items():
            attributes = vars(self.state.get_submodule(name))
            try:
                attributes[key] = _attributes.decoded(value, attributes.get(key))
            except TypeError:
                _engine.notice(
                    f"the defense's attribute '{key}' had changed, but a checkpoint cannot hold "
                    "it, so it starts anew; keep state in buffers, numbers, arrays, lists or dicts"
                )


def _attack_in_step(
    attack: Any, classifier: Any, module: nn.Module | None, batch: Any
) -> Callable[..., Tensor]:
    """`module` is the user's own, all of whose output an objective gets."""
    draws = count()

    def perturb(
        images: Tensor,
        labels: Any = None,
        objective: _objective.Objective | str = "ce",
        *,
        eps: Any = None,
        start: Tensor | None = None,
    ) -> Tensor:
        is_named = isinstance(objective, str)
        if attack is None:
            other = (1 - images.detach()).roll(sum(str(objective).encode()) if is_named else 1, -1)
            return other if eps is None else other * (1 - torch.as_tensor(eps).mean().item())
        own = batch.like(images.detach(), batch.labels, next(draws))
        if eps is None and batch.radii is not None and len(batch.radii) > 0:
            eps = batch.radii[0]  # the share of eps that threat.ramp_epochs has reached
        _objective.add_radii_and_start(own, eps, start)
        if isinstance(objective, str):
            if labels is None and objective != "kl":
                raise _engine.InputError(f"the attack needs labels for the objective '{objective}'")
            _objective.add_labels(own, labels, objective)
            found = attack.perturb(classifier, own, objective)
        else:
            model, live = (classifier, None) if module is None else packed_classifier_of(module)
            found = _objective.perturb(attack, model, live, own, objective, labels)
        classifier.make_room_for_training()
        return found

    return perturb
