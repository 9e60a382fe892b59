"""train-robust as a function."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

from temper import _engine
from temper._calls import check_flags, options_of
from temper._components import searching_beside
from temper._datasets import engine_dataset
from temper._live import context_of, device_of
from temper._trained import given_model
from temper.loading import load_model


@dataclass
class Run:
    """A finished run. It prints as train-robust's table of test figures."""

    folder: Path
    table: str
    # One entry for each epoch, as in metrics.jsonl.
    metrics: list[dict[str, Any]]
    _model: nn.Module | None = None

    def load_model(
        self, which: str = "best", device: torch.device | str | None = None
    ) -> nn.Module:
        """With the "best" or the "last" weights, in eval mode, for images in [0, 1].

        It is on `device`, or else where the model is that `train` was given, or else on the CPU.
        """
        if device is None:
            device = "cpu" if self._model is None else device_of(self._model, torch.device("cpu"))
        weights = self.folder / f"{which}.safetensors"
        return load_model(weights, model=self._model, device=device, trust=True)

    def __repr__(self) -> str:
        return self.table or str(self.folder)


def train(
    recipe: str | Path,
    *,
    model: nn.Module | None = None,
    defense: Callable[..., Any] | None = None,
    dataset: Dataset[Any] | None = None,
    test_dataset: Dataset[Any] | None = None,
    output: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Run:
    """Trains a recipe as train-robust does. Under torchrun, every rank calls it.

    `model` takes the place of the recipe's architecture. A copy of it is trained, which
    `Run.load_model` returns. `defense(model, images, labels, attack)` returns the mean loss of a
    batch, or that and a dict of terms to log. `settings` are the keys of --set.
    """
    check_flags(resume=resume, overwrite=overwrite)
    if output is not None and "output" in (settings or {}):
        raise _engine.InputError("output and the key output are one setting, which is given twice")
    if defense is not None and not callable(defense):
        raise _engine.InputError(
            f"defense is {defense!r}, but must be a function; a built-in one is named by "
            'the key "defense.name"'
        )
    if isinstance(dataset, (str, Path)) or isinstance(test_dataset, (str, Path)):
        raise _engine.InputError('a dataset must be a Dataset; a path goes in the key "data.path"')
    if resume and overwrite:
        raise _engine.InputError("resume excludes overwrite")
    keys: dict[str, Any] = {"output": output}
    if model is not None:
        keys["model.arch"] = "given"
    if defense is not None:
        name = getattr(defense, "__qualname__", type(defense).__qualname__)
        keys |= {"defense.name": "python", "defense.code": f"{defense.__module__}:{name}"}
    if dataset is not None:
        keys["data.name"] = "given"
    keys = options_of({**keys, **(settings or {})})
    sets = [None if each is None else engine_dataset(each) for each in (dataset, test_dataset)]
    existing = getattr(
        _engine.Existing, "resume" if resume else "overwrite" if overwrite else "refuse"
    )
    # The first GPU is also where a model lands on every rank of a script that chooses none.
    home = torch.device("cpu") if model is None else device_of(model, torch.device("cpu"))
    gpu = home if home.type == "cuda" and home.index > 0 else None
    context = context_of(model)
    preprocessing = context.preprocessing if context else {}
    with searching_beside([recipe]):
        run = _engine.train(
            str(recipe),
            keys,
            given_model(model),
            defense,
            sets[0],
            sets[1],
            existing,
            gpu,
            preprocessing,
        )
    metrics = [json.loads(line) for line in run.metrics().splitlines()]
    return Run(Path(os.fsdecode(run.folder)).resolve(), run.text(), metrics, model)
