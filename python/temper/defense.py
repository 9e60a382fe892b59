"""The base class of a training method of your own."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass
class Batch:
    """This rank's share of a training batch."""

    # Floats in [0, 1], after the augmentations.
    images: Tensor
    # None for a dataset without labels.
    labels: Tensor | None
    # Each sample's index in the training set.
    index: Tensor
    # Counted from 1.
    epoch: int
    # The optimizer steps before this one, in all epochs.
    step: int


class Defense(nn.Module):
    """A training method. Its parameters and buffers are trained, synchronised and saved.

    Those of its constructor's arguments that are numbers, text or lists are keys of the recipe,
    as in `defense.beta`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _noting_arguments(cls.__init__)  # type: ignore[method-assign]

    def loss(self, model: Any, batch: Batch, attack: Callable[..., Tensor]) -> Any:
        """The batch's mean loss, or that and a dict of terms to log.

        `model` is your module. `attack(images, labels, objective="ce", eps=None, start=None)` is
        the recipe's attack on it.
        """
        raise NotImplementedError(f"{type(self).__name__} has to define loss(model, batch, attack)")


def _noting_arguments(constructor: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(constructor)
    def construct(self: Defense, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        signature = inspect.signature(constructor)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind == inspect.Parameter.VAR_KEYWORD:
                arguments |= value
            elif kind != inspect.Parameter.VAR_POSITIONAL or value:
                arguments[name] = value
        # The outermost constructor ends last.
        attributes = {name: vars(self).get(name) for name in arguments}
        object.__setattr__(self, "_built_with", (arguments, attributes))

    return construct
