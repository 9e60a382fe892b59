"""What the engine calls for the architecture "python", the defense "python" and Python datasets."""

import copy
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from temper import _engine
from temper._datasets import read_whole
from temper._live import Live, naming_features, unwrapped


@dataclass
class Given:
    """The objects of one call."""

    model: nn.Module | None = None
    loss: Callable[..., Any] | None = None
    datasets: dict[str, Dataset[Any]] = field(default_factory=dict)
    limit: int | None = None
    # Whether code that a file names may be imported, and the folders to look in first.
    trusted: bool = False
    folders: tuple[str, ...] = ()
    # Is set to the newest module that the engine has asked for.
    made: nn.Module | None = None


_given = Given()


@contextmanager
def providing(given: Given) -> Iterator[Given]:
    global _given
    outer, _given = _given, given
    try:
        yield given
    finally:
        _given = outer


def note_made(module: nn.Module) -> None:
    _given.made = module


def _imported(code: str, key: str) -> Any:
    if not code:
        raise _engine.InputError(
            f"the {key} is Python's own; pass it as {key}=, or name it in {key}.code"
        )
    if not _given.trusted:
        raise _engine.InputError(
            f"the {key} is the Python code {code}, which can do anything on this machine; allow it "
            "with --trust, or trust=True"
        )
    path = list(sys.path)
    sys.path[:0] = [*_given.folders, ""]
    try:
        return pkgutil.resolve_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise _engine.InputError(
            f"{key}.code is '{code}', but must be MODULE:NAME: {error}"
        ) from error
    finally:
        sys.path[:] = path


def make_model(code: str, classes: int) -> Live:
    given = _given.model
    module = _imported(code, "model")(classes) if given is None else copy.deepcopy(unwrapped(given))
    if not isinstance(module, nn.Module):
        raise _engine.InputError(f"{code} returns a {type(module).__name__}, not a torch.nn.Module")

    def in_eval_mode() -> set[str]:
        return {name for name, layer in module.named_modules() if not layer.training}

    # Layers that were frozen by hand, and those that the module's own train() freezes.
    frozen = in_eval_mode() if module.training else set()
    module.train()
    note_made(module)
    return Live(lambda: module, frozenset(frozen | in_eval_mode()))


class TrainedModel:
    """What a loss gets as its model: call it on images in [0, 1] for the logits."""

    def __init__(self, classifier: Any) -> None:
        self._classifier = classifier

    def __call__(self, images: Tensor) -> Tensor:
        return self._classifier(images)

    def features(self, images: Tensor, *layers: str) -> dict[str, Tensor]:
        """One pass, with "logits", "penultimate" and the outputs of the named submodules."""
        with naming_features(layers):
            found = self._classifier.features(images)
        if missing := [name for name in layers if name not in found]:
            raise _engine.InputError(
                f"the model has no feature {missing[0]}, but {', '.join(found)}"
            )
        return found


def loss(code: str, classifier: Any, batch: Any, attack: Any) -> tuple[Tensor, dict[str, Tensor]]:
    if _given.loss is None:
        _given.loss = _imported(code, "defense")
    draws = count()

    def perturb(images: Tensor, labels: Tensor, objective: str = "ce") -> Tensor:
        return attack.perturb(classifier, batch.like(images, labels, next(draws)), objective)

    result = _given.loss(TrainedModel(classifier), batch.images, batch.labels, perturb)
    total, terms = result if isinstance(result, tuple) else (result, {})
    if not torch.is_tensor(total) or total.dim() != 0:
        raise _engine.InputError("the loss must be a tensor of one number: the mean over the batch")
    return total, terms


def has_datasets() -> bool:
    return bool(_given.datasets)


def read_dataset(split: str) -> tuple[str, Tensor, Tensor, list[str]] | None:
    dataset = _given.datasets.get(split)
    return None if dataset is None else read_whole(dataset, _given.limit)
