"""What the engine calls for the architecture "python" and the defense "python"."""

import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from temper import _engine
from temper._live import TrainedModel
from temper._trained import Trained

# Where recipes that are in use lie. They are searched before the current folder.
_recipe_folders: list[str] = []


@contextmanager
def searching_beside(recipes: Sequence[str | Path]) -> Iterator[None]:
    """Lets these recipes name modules in their own folders."""
    folders = [str(Path(recipe).expanduser().resolve().parent) for recipe in recipes]
    _recipe_folders[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            _recipe_folders.remove(folder)


def imported(code: str, key: str) -> Any:
    if not code:
        raise _engine.InputError(
            f"the {key} is Python's own; pass it as {key}=, or name it in {key}.code"
        )
    path = list(sys.path)
    sys.path[:0] = [*_recipe_folders, ""]
    try:
        return pkgutil.resolve_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise _engine.InputError(
            f"{key}.code is '{code}', but must be MODULE:NAME: {error}"
        ) from error
    finally:
        sys.path[:] = path


def make_model(code: str, classes: int) -> Trained:
    module = imported(code, "model")(classes)
    if not isinstance(module, nn.Module):
        raise _engine.InputError(f"{code} returns a {type(module).__name__}, not a torch.nn.Module")
    return Trained(module)


def loss(
    function: Callable[..., Any], classifier: Any, batch: Any, attack: Any
) -> tuple[Tensor, dict[str, Tensor]]:
    draws = count()

    def perturb(images: Tensor, labels: Tensor, objective: str = "ce") -> Tensor:
        if attack is None:  # the loss is only being told from others
            return (1 - images.detach()).roll(sum(objective.encode()), -1)
        return attack.perturb(classifier, batch.like(images, labels, next(draws)), objective)

    try:
        result = function(TrainedModel(classifier), batch.images, batch.labels, perturb)
    except Exception:
        if attack is not None:
            raise
        # It may need a real batch. Any other cause comes again in the first step.
        return torch.tensor(torch.nan), {}
    total, terms = result if isinstance(result, tuple) else (result, {})
    if not torch.is_tensor(total) or total.dim() != 0:
        raise _engine.InputError("the loss must be a tensor of one number: the mean over the batch")
    return total, terms
