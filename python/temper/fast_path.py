"""The fast path for any library's attacks, and for loops of your own."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from temper import _engine, _generators
from temper._changes import ModuleState, differ, plain_output
from temper._forward import Forward, replacing
from temper._layers import hidden_settings, keeping_modes
from temper._live import (
    classifier_of,
    on_copy,
    packed_classifier_of,
    plain_passes,
    unwrapped,
)
from temper._outputs import Layout
from temper.guard import BnStateGuard

# Each size or type of images has a recording of its own. Further ones take plain autograd.
MOST_RECORDINGS = 4
# Recording a model anew takes longer than a plain pass.
MOST_HIDDEN_CHANGES = 8


@contextmanager
def fast(model: nn.Module, *, batch_statistics: bool = False) -> Iterator[nn.Module]:
    """Inside, the module is in eval mode, and its passes and input gradients take the fast path.

    It gives the module itself, without the wrappers of data parallelism and torch.compile. What
    the fast path cannot do goes through plain autograd. With `batch_statistics`, BatchNorm layers
    that are not frozen use the batch's, and their running statistics are put back on exit.
    """
    if not isinstance(model, nn.Module):
        raise _engine.InputError(f"the model is a {type(model).__name__}, not a torch.nn.Module")
    module = unwrapped(model)
    with ExitStack() as undo:
        if batch_statistics:
            undo.enter_context(BnStateGuard(module, batch_statistics=True))
        else:
            undo.enter_context(keeping_modes(module))
            for layer in classifier_of(module).submodules():
                layer.set_training(False)
        forward = undo.enter_context(replacing(_FastForward(module, batch_statistics)))
        if model is not module:
            undo.enter_context(replacing(_PastWrapper(model, forward)))
        yield module


@dataclass
class _Recording:
    path: Any
    layout: Layout
    largest_batch: int
    # Computes the same matrix with the plain module.
    plain: Callable[[Tensor], Tensor]
    # The module's own output for a first image, given the grad mode and whether that is tracked.
    probe: Callable[[bool, bool], Tensor]
    expected: dict[tuple[bool, ...], Tensor]

    def is_current(self, images: Tensor) -> bool:
        modes = torch.is_grad_enabled(), images.requires_grad
        return not differ(self.probe(*modes), self.expected[modes], 1e-7)


class _FastForward(Forward):
    def __init__(self, module: nn.Module, batch_statistics: bool) -> None:
        super().__init__(module)
        self.batch_statistics = batch_statistics
        self.modes = [(layer, layer.training) for layer in module.modules()]
        self.recordings: dict[Hashable, _Recording | None] = {}
        self.state: ModuleState | None = None
        self.wants_weight_gradients = False
        self.changes = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        images = next(iter((*args, *kwargs.values())), None)
        keyword = next(iter(kwargs), None)
        recording = self._recording(images, keyword) if len(args) + len(kwargs) == 1 else None
        if recording is None or self.state is None or not isinstance(images, Tensor):
            return super().__call__(*args, **kwargs)
        wide = images if images.element_size() >= 4 else images.float()
        if not torch.is_grad_enabled() or not (images.requires_grad or self.state.weights):
            return recording.layout.unpack(recording.path(wide.detach()), narrows=True)
        matrix = _FastPass.apply(self, recording, wide, *self.state.weights)
        return recording.layout.unpack(matrix, narrows=True)

    def context(self) -> AbstractContextManager[Any]:
        return plain_passes()

    def _recording(self, images: Any, keyword: str | None) -> _Recording | None:
        if (
            not self.applies()
            or self.changes > MOST_HIDDEN_CHANGES
            or type(images) not in (Tensor, nn.Parameter)
            or not images.is_floating_point()
            or images.dim() < 2
            or len(images) <= 2  # watching for changes would cost more than it saves
            or torch._C._are_functorch_transforms_active()
            or torch._C._get_tracing_state() is not None
            # A checkpoint needs the same operations each time.
            or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
            or torch.autograd.forward_ad.unpack_dual(images).tangent is not None
            or any(layer.training != training for layer, training in self.modes)
            or (self.wants_weight_gradients and torch.is_grad_enabled())
        ):
            return None
        state = ModuleState(self.module)
        if not state.is_like(self.state):
            self.recordings.clear()
        self.state = state
        device = images.device.type
        autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        key = (images.shape[1:], images.dtype, images.device, autocast, keyword)
        known = self.recordings.get(key)
        is_new = key not in self.recordings and len(self.recordings) < MOST_RECORDINGS
        if known and not known.is_current(images):
            self.changes += 1
            self.recordings.clear()
            is_new = True
        if self.changes > MOST_HIDDEN_CHANGES:
            _refuse("the model keeps changing, although its weights and attributes do not")
            return None
        if is_new or (known and known.largest_batch < len(images)):
            self.recordings[key] = None  # frees the engine for the next
            del known
            with _generators.kept(), _undoing_counters(state.layers):
                self.recordings[key] = self._record(images, keyword, state)
            self.state = ModuleState(self.module)
        return self.recordings.get(key)

    def _record(
        self, images: Tensor, keyword: str | None, before: ModuleState
    ) -> _Recording | None:
        if before.has_hooks:
            _refuse("a layer has a hook, which would not be called")
            return None
        with plain_passes(), torch.no_grad():
            model, live = packed_classifier_of(
                self.module, ("forward", keyword), partial(_call_forward, keyword)
            )
            wide = images.detach() if images.element_size() >= 4 else images.detach().float()
            path = _engine.FastPath.of(model, wide, self.batch_statistics)
            if path.obstacle:
                return None
            keeps = model.keeps_activations(torch.cat([wide[:1]] * 2))
            counts = hidden_settings(self.module) != before.marks[0]
        if keeps or counts:
            _refuse("the model keeps something of each pass")
            return None
        if not live.last.layout.is_whole:
            _refuse("the model returns more than tensors with a row for each image")
            return None
        first = images[: 2 if self.batch_statistics else 1].detach().clone()
        probe = partial(plain_output, partial(_call_forward, keyword, self.module), first)
        expected = {modes: probe(*modes) for modes in product((False, True), repeat=2)}
        # Attention takes other kernels without gradients, which round otherwise.
        has_attention = any(isinstance(each, nn.MultiheadAttention) for each in before.layers)
        rounding = 2e-2 if has_attention else 1e-4
        if any(differ(each, expected[True, True], rounding) for each in expected.values()):
            _refuse("the model computes something else when gradients are taken")
            return None
        plain = partial(live.forward, guarded=False)
        return _Recording(path, live.last.layout, len(images), plain, probe, expected)


def _call_forward(keyword: str | None, module: nn.Module, images: Tensor) -> Any:
    return module.forward(**{keyword: images}) if keyword else module.forward(images)


def _refuse(reason: str) -> None:
    _engine.fallback(f"using plain autograd, not the fast path: {reason}")


@contextmanager
def _undoing_counters(layers: list[nn.Module]) -> Iterator[None]:
    """A model that counts its queries does not see those of a recording."""
    numbers = [
        (layer, {key: value for key, value in vars(layer).items() if type(value) in (int, float)})
        for layer in layers
    ]
    try:
        yield
    finally:
        for layer, before in numbers:
            vars(layer).update(before)


class _FastPass(torch.autograd.Function):
    """Its inputs include the weights, so that it learns when their gradients are wanted."""

    @staticmethod
    def forward(
        ctx: Any, owner: _FastForward, recording: _Recording, images: Tensor, *weights: Tensor
    ) -> Tensor:
        with torch.enable_grad():
            leaf = images.detach().requires_grad_(images.requires_grad)
            matrix = recording.path(leaf)
        ctx.save_for_backward(leaf, matrix, images, *weights)
        device = images.device.type
        ctx.owner, ctx.recording = owner, recording
        ctx.autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        return matrix.detach().clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        leaf, matrix, images, *weights = ctx.saved_tensors
        wanted = [_will_be_used(node) for node, _ in ctx.next_functions[1:]]
        is_batched = torch._C._functorch.is_legacy_batchedtensor(gradient)
        is_batched = is_batched or torch._C._are_functorch_transforms_active()
        if not torch.is_grad_enabled() and not any(wanted) and not is_batched:
            (found,) = torch.autograd.grad(matrix, leaf, gradient, retain_graph=True)
            return None, None, found, *(None for _ in weights)
        if any(wanted) and not ctx.owner.wants_weight_gradients:
            ctx.owner.wants_weight_gradients = True
            _refuse(
                "the weights' gradients are asked for, as by backward(); if only the images' are "
                "needed, call model.requires_grad_(False) first, or use torch.autograd.grad"
            )
        keeps_graph = torch.is_grad_enabled()
        guard = BnStateGuard(ctx.owner.module, ctx.owner.batch_statistics)
        with torch.enable_grad():
            # An alias keeps the search from going on to wherever the images have come from.
            own = images.view_as(images) if keeps_graph else images.detach().requires_grad_()
            with guard, torch.autocast(*ctx.autocast):
                again = on_copy(ctx.recording.plain, own)
                if differ(again, matrix, 0.1):
                    raise RuntimeError(
                        "the model has changed between its pass and this gradient, which "
                        "temper.fast has to compute anew; take the gradient before the change"
                    )
                inputs = [each for each in (own, *weights) if each.requires_grad]
                found_all = iter(
                    torch.autograd.grad(
                        again, inputs, gradient, create_graph=keeps_graph, allow_unused=True
                    )
                )
        return (
            None,
            None,
            *(next(found_all) if each.requires_grad else None for each in (own, *weights)),
        )


def _will_be_used(node: Any) -> bool:
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # it refuses to tell for just those leaves that `autograd.grad` asks for
        return True


class _PastWrapper(Forward):
    """A wrapper's forward would wait for the other ranks, or run compiled code."""

    def __init__(self, wrapper: nn.Module, inner: _FastForward) -> None:
        super().__init__(wrapper)
        self.inner = inner

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.applies():
            return self.own(*args, **kwargs)
        if self.inner.module.training and not self.inner.batch_statistics:
            return self.own(*args, **kwargs)
        return self.inner.module(*args, **kwargs)
