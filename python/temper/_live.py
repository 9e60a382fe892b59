"""A live torch.nn.Module as the engine's Network."""

import hashlib
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from temper import _engine, _generators
from temper._layers import Layer, hidden_settings, isolated

Model = Callable[[Tensor], Tensor]

_wanted = threading.local()


@dataclass
class Context:
    """What `load_model` knows of a module, and passes on to `train` and `evaluate`."""

    classes: int
    class_names: list[str]
    preprocessing: dict[str, Any]


def context_of(model: Any) -> Context | None:
    return getattr(unwrapped(model), "_temper_context", None)


class TrainedModel:
    """What a loss gets as its model: call it on images in [0, 1] for the logits."""

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier

    def __call__(self, images: Tensor) -> Tensor:
        return self.classifier(images)

    def features(self, images: Tensor, *layers: str) -> dict[str, Tensor]:
        """One pass, with "logits", "penultimate" and the outputs of the named submodules."""
        with naming_features(layers):
            found = self.classifier.features(images)
        if missing := [name for name in layers if name not in found]:
            raise _engine.InputError(
                f"the model has no feature {missing[0]}, but {', '.join(found)}"
            )
        return found


def unwrapped(model: Any) -> Any:
    """Without the wrappers of data parallelism and torch.compile."""
    while True:
        if isinstance(model, (DistributedDataParallel, nn.DataParallel)):
            model = model.module
        elif isinstance(model, nn.Module) and "_orig_mod" in model._modules:
            model = model._orig_mod
        else:
            return model


def owner(model: Model) -> nn.Module | None:
    """The module that holds the model's state, if it is a module or a method of one."""
    module = unwrapped(getattr(model, "__self__", model))
    return module if isinstance(module, nn.Module) else None


def first_weight(model: Model) -> Tensor | None:
    module = owner(model)
    tensors = chain(module.parameters(), module.buffers()) if module is not None else ()
    return next((tensor for tensor in tensors if tensor.is_floating_point()), None)


def device_of(model: Model, otherwise: torch.device) -> torch.device:
    weight = first_weight(model)
    return otherwise if weight is None else weight.device


def search_type(model: Model, images: Tensor) -> torch.dtype:
    """Attacks compute in float32, or in float64 for such a model."""
    if not images.is_floating_point():
        raise _engine.InputError(f"the images are {images.dtype}, but must be floats in [0, 1]")
    weight = first_weight(model)
    wide = (images if weight is None else weight).dtype == torch.float64
    return torch.float64 if wide else torch.float32


@contextmanager
def naming_features(names: tuple[str, ...]) -> Iterator[None]:
    """Has this thread's forward passes name the outputs of these submodules."""
    _wanted.names = names
    try:
        yield
    finally:
        _wanted.names = ()


class Live:
    """What the engine calls. `get` gives the model, and `call` may take the place of calling it."""

    # The layers that never train; None unless the engine trains this module.
    frozen: frozenset[str] | None = None

    def __init__(
        self, get: Callable[[], Any], call: Callable[[Any, Tensor], Tensor] | None = None
    ) -> None:
        self.get = get
        self.call = call

    def layers(self) -> list[Layer]:
        module = owner(self.get())
        if module is None:
            return []
        layers: list[Layer] = []
        seen: set[int] = set()
        for name, layer in module.named_modules():
            frozen = self.frozen is not None and name in self.frozen
            layers.append(Layer(name, layer, module, frozen))
            for key, tensor in chain(layer._parameters.items(), layer._buffers.items()):
                if tensor is None or id(tensor) in seen:
                    continue
                seen.add(id(tensor))
                # A trainer trains all that it is given as parameters.
                trained = key in layer._parameters and (self.frozen is None or tensor.requires_grad)
                (layers[-1].parameters if trained else layers[-1].buffers)[key] = tensor
        return layers

    def forward(self, images: Tensor, guarded: bool) -> Tensor:
        model = self.get()
        weight = first_weight(model)
        if weight is not None and weight.dtype != images.dtype:
            images = images.to(weight.dtype)
        with ExitStack() as undo:
            # The engine reads a model's operations one by one, which compiled code would hide.
            if "torch._dynamo" in sys.modules:
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            for name in getattr(_wanted, "names", ()):
                undo.enter_context(
                    unwrapped(model).get_submodule(name).register_forward_hook(_namer(name))
                )
            if guarded:
                # DistributedDataParallel would wait for the other ranks.
                undo.enter_context(isolated(owner(model)))
                model = unwrapped(model)
            logits = self.call(model, images) if self.call else model(images)
        if not isinstance(logits, Tensor):
            raise _engine.InputError(
                f"the model returns a {type(logits).__name__}, not a tensor of logits; wrap it in "
                "a module that returns those alone"
            )
        return logits

    def traced(self, images: Tensor, guarded: bool) -> tuple[Tensor, str, int]:
        """The logits, why the pass cannot be replayed, and a hash of what it may depend on."""
        states = _generators.states()
        settings, has_generator = hidden_settings(owner(self.get()))
        logits = self.forward(images, guarded)
        draws = has_generator or _generators.have_moved(states)
        return logits, "it draws from Python's or NumPy's generator" if draws else "", settings


def _namer(name: str) -> Callable[..., None]:
    return lambda _layer, _inputs, output: _engine.name_feature(name, output)


_classifiers: "weakref.WeakKeyDictionary[nn.Module, dict[Hashable, Any]]" = (
    weakref.WeakKeyDictionary()
)


def classifier_of(model: Model, for_training: bool = False) -> Any:
    """The engine's handle. A module's is kept, with the fast path's buffers, while it lives."""
    if not callable(model):
        raise _engine.InputError(f"the model is a {type(model).__name__}, which cannot be called")
    if isinstance(model, TrainedModel):
        return model.classifier
    if not isinstance(model, nn.Module):
        return _engine.Classifier(Live(lambda: model))
    if model not in _classifiers:
        plain = _engine.Classifier(Live(weakref.ref(model)))
        _classifiers[model] = {False: plain, True: plain.for_training()}
    return _classifiers[model][for_training]


def normalised_classifier_of(model: Model, mean: Tensor, std: Tensor, like: Tensor) -> Any:
    """The handle behind a normalisation. It is kept too, since CUDA Graphs belong to one handle."""
    plain = classifier_of(model)
    kept = _classifiers[model] if isinstance(model, nn.Module) else {}
    key = (*mean.flatten().tolist(), "/", *std.flatten().tolist(), like.device, like.dtype)
    if key not in kept:
        with torch.inference_mode(False):
            kept[key] = plain.normalised(mean.to(like, copy=True), std.to(like, copy=True))
    return kept[key]


def state_digest(model: Model) -> str:
    """A SHA-256 of the weights and buffers."""
    digest, module = hashlib.sha256(), owner(model)
    for key, tensor in (module.state_dict() if module is not None else {}).items():
        if isinstance(tensor, Tensor):
            digest.update(key.encode())
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
