"""A live torch.nn.Module as the engine's Network."""

import hashlib
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from temper import _engine, _generators
from temper._layers import NO_MODES, Layer, hidden_settings, isolated
from temper._outputs import Layout, logits_in

Model = Callable[[Tensor], Tensor]

_wanted = threading.local()
_plain = threading.local()


@dataclass
class Context:
    """What `load_model` knows of a module, and passes on to `train` and `evaluate`."""

    classes: int
    class_names: list[str]
    preprocessing: dict[str, Any]
    has_unchecked_activation: bool = False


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
    if not isinstance(module, nn.Module):
        return None
    if not hasattr(module, "training"):
        raise _engine.InputError(NO_MODES)
    return module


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


def on_copy(call: Callable[[Tensor], Any], images: Tensor) -> Any:
    """A model may write into its input. One that sets `requires_grad` needs the leaf itself."""
    try:
        return call(images.clone())
    except RuntimeError as error:
        if "requires_grad flags of leaf" not in str(error):
            raise
    return call(images)


@contextmanager
def naming_features(names: tuple[str, ...]) -> Iterator[None]:
    """Has this thread's forward passes name the outputs of these submodules."""
    _wanted.names = names
    try:
        yield
    finally:
        _wanted.names = ()


@contextmanager
def plain_passes() -> Iterator[None]:
    """On this thread, modules run their own code, even inside `temper.fast` or when compiled."""
    with ExitStack() as undo:
        undo.callback(setattr, _plain, "is_on", passes_are_plain())
        _plain.is_on = True
        undo.enter_context(uncompiled())
        yield


def passes_are_plain() -> bool:
    return getattr(_plain, "is_on", False)


def uncompiled() -> AbstractContextManager[Any]:
    """The engine reads a model's operations one by one, which compiled code would hide."""
    is_in_use = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()


class Live:
    """What the engine calls. `get` gives the model, and `call` may take the place of calling it."""

    # The layers that never train; None unless the engine trains this module.
    frozen: frozenset[str] | None = None

    def __init__(
        self, get: Callable[[], Any], call: Callable[[Any, Tensor], Any] | None = None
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
        given = (
            images if weight is None or weight.dtype == images.dtype else images.to(weight.dtype)
        )
        with ExitStack() as undo:
            undo.enter_context(plain_passes())
            for name in getattr(_wanted, "names", ()):
                undo.enter_context(
                    unwrapped(model).get_submodule(name).register_forward_hook(_namer(name))
                )
            if guarded:
                # DistributedDataParallel would wait for the other ranks.
                undo.enter_context(isolated(owner(model)))
                model = unwrapped(model)
            output = self.call(model, given) if self.call else model(given)
        return self.as_matrix(output, images)

    def as_matrix(self, output: Any, images: Tensor) -> Tensor:
        return output if isinstance(output, Tensor) else logits_in(output, owner(self.get()))

    def traced(self, images: Tensor, guarded: bool) -> tuple[Tensor, str, int]:
        """The logits, why the pass cannot be replayed, and a hash of what it may depend on."""
        states = _generators.states()
        settings, has_generator = hidden_settings(owner(self.get()))
        logits = self.forward(images, guarded)
        draws = has_generator or _generators.have_moved(states)
        return logits, "it draws from Python's or NumPy's generator" if draws else "", settings


class Packed(Live):
    """Gives the engine all that the model returns. `last.layout` is this thread's latest."""

    def __init__(
        self, get: Callable[[], Any], call: Callable[[Any, Tensor], Any] | None = None
    ) -> None:
        super().__init__(get, call)
        self.last = threading.local()

    def as_matrix(self, output: Any, images: Tensor) -> Tensor:
        self.last.layout = Layout(output, len(images))
        return self.last.layout.pack(output, images.dtype)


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


def make_room_for_training(model: Model, samples: int) -> None:
    """Frees the attacks' buffers on a CPU, if a pass of the user's own loop is likely to follow.

    Making them again would slow the attack on a small batch.
    """
    if isinstance(model, nn.Module) and model.training and samples >= 64:
        classifier_of(model, for_training=True).make_room_for_training()


def kept_classifier_of(
    module: nn.Module, kind: Hashable, call: Callable[[Any, Tensor], Any]
) -> Any:
    """The handle on another `call` of the module, which keeps one for each `kind`."""
    classifier_of(module)
    if kind not in _classifiers[module]:
        # On a GPU, passes with batch statistics are fused as training passes are.
        plain = _engine.Classifier(Live(weakref.ref(module), call))
        _classifiers[module][kind] = plain.for_training()
    return _classifiers[module][kind]


def packed_classifier_of(
    model: Model, kind: Hashable = "packed", call: Callable[[Any, Tensor], Any] | None = None
) -> tuple[Any, Packed]:
    """The handle on all that a model returns. A module keeps one for each `kind` of `call`."""
    classifier_of(model)
    is_module = isinstance(model, nn.Module)
    kept = _classifiers[model] if is_module else {}
    if kind not in kept:
        live = Packed(weakref.ref(model) if is_module else lambda: model, call)
        kept[kind] = _engine.Classifier(live), live
    return kept[kind]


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
