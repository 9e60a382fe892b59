"""A module that the engine trains: its copies, and the state that they have to carry."""

import copy
import types
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from temper import _engine, _generators
from temper._layers import frozen_layers
from temper._live import Context, Live, context_of, unwrapped

_MISSING = object()


def copied_module(module: Any) -> Any:
    """A deep copy, in which a patched method calls the copy's layers."""
    # deepcopy refuses a computed tensor, such as the weight that pruning leaves in an attribute.
    copies: dict[int, Any] = {
        id(value): value.detach().clone()
        for value in _plain_attributes(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.no_grad():
        twin = copy.deepcopy(module, copies)
    for own, copied in zip(module.parameters(), twin.parameters(), strict=True):
        copied.requires_grad_(own.requires_grad)

    def rebound(value: Any) -> Any:
        if isinstance(value, types.MethodType):
            return types.MethodType(
                rebound(value.__func__), copies.get(id(value.__self__), value.__self__)
            )
        if (
            not isinstance(value, types.FunctionType)
            or not value.__closure__
            or id(value) in copies
        ):
            return copies.get(id(value), value)
        cells = tuple(types.CellType() for _ in value.__closure__)
        function = types.FunctionType(
            value.__code__, value.__globals__, None, value.__defaults__, cells
        )
        function.__kwdefaults__, copies[id(value)] = value.__kwdefaults__, function
        for new, old in zip(cells, value.__closure__, strict=True):
            new.cell_contents = rebound(old.cell_contents)
        return function

    for layer in twin.modules():
        if isinstance(vars(layer).get("forward"), (types.FunctionType, types.MethodType)):
            layer.forward = rebound(layer.forward)
    return twin


def _plain_attributes(module: nn.Module) -> dict[tuple[str, str], Any]:
    return {
        (name, key): value
        for name, layer in module.named_modules()
        for key, value in vars(layer).items()
        if key != "training" and (value is None or isinstance(value, (int, float, Tensor)))
    }


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.device == second.device and first.equal(second)
    return type(first) is type(second) and first == second


class Given(Live):
    """A module of the user's, which training copies and leaves alone."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(lambda: module)

    def twin(self) -> "Trained":
        original = unwrapped(self.get())
        return Trained(copied_module(original), original)

    def with_classes(self, classes: int) -> "Given | None":
        """Only what `load_model` has opened is known to end in its last linear layer."""
        module, context = unwrapped(self.get()), context_of(self.get())
        linear = [
            (name, each) for name, each in module.named_modules() if isinstance(each, nn.Linear)
        ]
        if (
            not context
            or classes < 2
            or not linear
            or not classes != context.classes == linear[-1][1].out_features
        ):
            return None
        name, old = linear[-1]
        other: Any = copied_module(module)
        other.set_submodule(
            name, nn.Linear(old.in_features, classes).to(old.weight).train(old.training)
        )
        other._temper_context = Context(classes, [], context.preprocessing)
        return Given(other)


class Trained(Given):
    """The module in train mode. `original` is what it is a copy of."""

    def __init__(self, module: nn.Module, original: nn.Module | None = None) -> None:
        super().__init__(module)
        self.frozen = frozen_layers(module)
        self._original = original
        self._steps = 0
        self._images: Tensor | None = None
        self._buffers = [
            (layer, key, buffer)
            for layer in module.modules()
            for key, buffer in layer._buffers.items()
            if buffer is not None
        ]
        self._attributes = {
            place: value.detach().clone() if isinstance(value, Tensor) else value
            for place, value in _plain_attributes(module).items()
        }

    def saved_keys(self) -> dict[str, str]:
        """A state dict repeats a tied weight, and leaves out buffers that are not persistent."""
        keys = {
            id(tensor): f"{layer.name}.{key}".lstrip(".")
            for layer in self.layers()
            for key, tensor in (layer.parameters | layer.buffers).items()
        }
        saved = self.get().state_dict(keep_vars=True)
        if not all(id(each) in keys for each in saved.values() if isinstance(each, Tensor)):
            return {}
        return {key: keys[id(each)] for key, each in saved.items() if id(each) in keys}

    def forward(self, images: Tensor, guarded: bool) -> Tensor:
        self._images = images[:2].detach()
        original, self._original = self._original, None
        if original is None:
            return super().forward(images, guarded)

        def refuse(*_: Any) -> None:
            raise _engine.InputError(
                "a copy of the model calls the layers of the original, through a patched forward "
                "or a hook that names it; make that a method of its class"
            )

        with ExitStack() as hooks:
            for layer in original.modules():
                if not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_pre_hook(refuse))
            return super().forward(images, guarded)

    def settle_state(self) -> None:
        for layer, key, first in self._buffers:
            present = layer._buffers[key]
            if present is not first and present is not None:
                first.data = present.detach().to(first.dtype, copy=True)
                layer._buffers[key] = first
        self._steps += 1
        if self._steps.bit_count() == 1:
            self._check_attributes()

    def _check_attributes(self) -> None:
        """Refuses a module whose logits depend on what training has left in a plain attribute."""
        module = self.get()
        present = _plain_attributes(module)
        changed = [
            place
            for place, value in present.items()
            if not _are_equal(value, self._attributes.get(place, _MISSING))
        ]
        if not changed or self._images is None:
            return

        def logits_with(values: Callable[[tuple[str, str]], Any]) -> Tensor:
            states = _generators.states()
            try:
                for name, key in changed:
                    vars(module.get_submodule(name)).pop(key, None)
                    if (value := values((name, key))) is not _MISSING:
                        vars(module.get_submodule(name))[key] = value
                return _engine.Classifier(Live(self.get)).plain_logits(self._images)
            finally:
                _generators.restore(states)
                for name, key in changed:
                    vars(module.get_submodule(name))[key] = present[name, key]

        fresh = logits_with(lambda place: self._attributes.get(place, _MISSING))
        if not logits_with(present.get).allclose(fresh, 1e-4, 1e-6, equal_nan=True):
            names = ", ".join(".".join(place).lstrip(".") for place in changed[:5])
            raise _engine.InputError(
                f"training changes the model's attribute {names}, which its logits depend on but "
                "its weights would not hold; register that as a buffer"
            )


def given_model(model: nn.Module | None) -> Any:
    """The engine's handle on a module that it is to copy."""
    if model is None:
        return None
    if not isinstance(model, nn.Module):
        raise _engine.InputError(f"the model is a {type(model).__name__}, not a torch.nn.Module")
    return _engine.Classifier(Given(model))
