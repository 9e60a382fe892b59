"""A module's layers, and their modes."""

import random
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from temper import _engine, _generators

NO_MODES = (
    "the model has no eval mode, as frozen TorchScript and exported programs have none; save it, "
    "and open the file with temper.load_model"
)
_SETTINGS = frozenset((bool, int, float, str))
_GENERATORS = frozenset((random.Random, np.random.RandomState, np.random.Generator))


@dataclass
class Layer:
    """One module's own mode and tensors."""

    name: str
    module: nn.Module
    root: nn.Module
    frozen: bool
    parameters: dict[str, Tensor] = field(default_factory=dict)
    buffers: dict[str, Tensor] = field(default_factory=dict)

    def set_training(self, on: bool) -> None:
        """Goes through the module's own train(), since layers keep caches there."""
        module, on = self.module, on and not self.frozen
        if module.training == on:
            return
        if module is self.root:
            try:
                module.train(on)
            except NotImplementedError as error:
                raise _engine.InputError(NO_MODES) from error
        elif not on and not self.root.training and "running_mean" not in self.buffers:
            pass  # inside a model in eval mode it trains on purpose, as in random defenses
        elif type(module).train is nn.Module.train:
            module.training = on
        else:
            module.train(on)


@contextmanager
def keeping_modes(module: nn.Module) -> Iterator[None]:
    """Gives each layer its own mode back."""
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        yield
    finally:
        for layer, training in modes:
            if layer.training != training:
                layer.train(training)


def frozen_layers(module: nn.Module) -> frozenset[str]:
    """Puts it in train mode, and names the layers that are to stay in eval mode.

    A whole part in eval mode whose weights are trained is only as from_pretrained has left it.
    """
    frozen: set[str] = set()

    def visit(layer: nn.Module, name: str) -> None:
        if layer.training:
            for key, child in layer.named_children():
                visit(child, f"{name}.{key}".lstrip("."))
        elif not (any(True for _ in layer.children()) and trains(layer)):
            frozen.update(inner for inner, _ in layer.named_modules(prefix=name))

    def trains(layer: nn.Module) -> bool:
        return any(weight.requires_grad for weight in layer.parameters())

    if module.training:
        visit(module, "")
    module.train()
    return frozenset(frozen | {name for name, each in module.named_modules() if not each.training})


def hidden_settings(module: nn.Module | None) -> tuple[int, bool]:
    """A hash of the attributes that its code may branch on, and whether it holds a generator."""
    values = [
        value
        for layer in (module.modules() if module is not None else ())
        for value in vars(layer).values()
    ]
    settings = tuple(value for value in values if type(value) in _SETTINGS)
    return hash(settings), not _GENERATORS.isdisjoint(map(type, values))


@contextmanager
def isolated(module: nn.Module | None) -> Iterator[None]:
    """What the engine's guard leaves to Python.

    That restores the values of buffers, but a forward pass may also assign new ones. And
    SyncBatchNorm in train mode would wait for the other ranks.
    """
    layers = list(module.modules()) if module is not None else []
    saved = [(layer, dict(layer._buffers)) for layer in layers if layer._buffers]
    synchronised = [
        layer
        for layer in layers
        if isinstance(layer, nn.SyncBatchNorm) and layer.training and "forward" not in vars(layer)
    ]
    for layer in synchronised:
        layer.forward = super(nn.SyncBatchNorm, layer).forward
    try:
        yield
    finally:
        for layer in synchronised:
            del layer.forward
        for layer, buffers in saved:
            for name, buffer in buffers.items():
                if layer._buffers[name] is not buffer:
                    layer._buffers[name] = buffer


_turns: "weakref.WeakKeyDictionary[nn.Module, Any]" = weakref.WeakKeyDictionary()


@contextmanager
def borrowed(module: nn.Module | None, changes_modes: bool = False) -> Iterator[None]:
    """For one call on the module. Threads take turns at a module whose modes the call changes.

    Python's and NumPy's generators get their states back, unless that could undo the draws of
    another thread.
    """
    turn = threading.RLock() if module is None else _turns.setdefault(module, threading.RLock())
    states = _generators.states() if threading.active_count() == 1 else None
    turn.acquire()
    holds = changes_modes or (
        module is not None and any(each.training for each in module.modules())
    )
    if not holds:
        turn.release()
    try:
        yield
    finally:
        if holds:
            turn.release()
        if states:
            _generators.restore(states)
