"""train-robust as a function."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import Dataset

from temper import _engine
from temper._callbacks import Callbacks, Event
from temper._calls import check_flags, options_of, require
from temper._components import searching_beside
from temper._datasets import engine_dataset
from temper._defense_keys import arguments_of, keys_of
from temper._live import context_of, device_of
from temper._method import Chosen
from temper._optimizer import Stepper
from temper._trained import given_model
from temper.defense import Defense
from temper.loading import load_model


@dataclass
class Run:
    """A finished run. It prints as train-robust's table of test figures."""

    folder: Path
    table: str
    # One entry for each epoch, as in metrics.jsonl.
    metrics: list[dict[str, Any]]
    _model: nn.Module | None = None
    # The trained copy of a defense that is a module, after the last epoch.
    defense: nn.Module | None = None
    _own: Any = field(default=None, compare=False)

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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own": None}


def train(
    recipe: str | Path,
    *,
    model: nn.Module | None = None,
    defense: Defense | Callable[..., Any] | None = None,
    dataset: Dataset[Any] | None = None,
    test_dataset: Dataset[Any] | None = None,
    optimizer: Callable[[Any], Optimizer] | None = None,
    scheduler: Callable[[Optimizer], Any] | None = None,
    scheduler_interval: str | None = None,
    callbacks: Sequence[Callable[[Event], Any]] = (),
    name: str | None = None,
    output: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Run:
    """Trains a recipe as train-robust does. Under torchrun, every rank calls it.

    `model` takes the place of the recipe's architecture. A copy of it is trained, which
    `Run.load_model` returns. `defense` is a `temper.Defense`, its class, or a function
    `(model, images, labels, attack)`. `optimizer` makes one from the parameters, and `scheduler`
    one from that optimizer. Each of the `callbacks` gets an `Event` after every step and epoch.
    `settings` are the keys of --set.
    """
    check_flags(resume=resume, overwrite=overwrite)
    if isinstance(dataset, (str, Path)) or isinstance(test_dataset, (str, Path)):
        raise _engine.InputError('a dataset must be a Dataset; a path goes in the key "data.path"')
    if resume and overwrite:
        raise _engine.InputError("resume excludes overwrite")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise _engine.InputError(f"callbacks is {callbacks!r}, but must be a list of functions")
    stated = options_of({"output": output, "name": name})
    stated |= _defense_name(defense) | _optimizer_keys(optimizer, scheduler, scheduler_interval)
    for key, value in stated.items():
        if (settings or {}).get(key, value) != value or (
            key == "output" and key in (settings or {})
        ):
            raise _engine.InputError(
                f"{key.split('.')[0]} and the key {key} are one setting, which is given twice"
            )
    keys: dict[str, Any] = {}
    if isinstance(defense, Defense):
        keys |= {f"defense.{key}": value for key, value in keys_of(arguments_of(defense)).items()}
    if model is not None:
        keys["model.arch"] = "given"
    if dataset is not None:
        keys["data.name"] = "given"
    keys = options_of({**keys, **stated, **(settings or {})})
    training_set = None if dataset is None else engine_dataset(dataset, for_training=True)
    test_set = None if test_dataset is None else engine_dataset(test_dataset)
    existing = getattr(
        _engine.Existing, "resume" if resume else "overwrite" if overwrite else "refuse"
    )
    # The first GPU is also where a model lands on every rank of a script that chooses none.
    home = torch.device("cpu") if model is None else device_of(model, torch.device("cpu"))
    gpu = home if home.type == "cuda" and home.index > 0 else None
    context = context_of(model)
    chosen = Chosen(defense, training_set is None or training_set.has_labels)
    listeners = Callbacks(callbacks, chosen)
    try:
        with searching_beside([recipe]):
            run = _engine.train(
                str(recipe),
                keys,
                given_model(model),
                chosen,
                training_set,
                test_set,
                existing,
                gpu,
                context.preprocessing if context else {},
                optimizer and partial(Stepper, optimizer, scheduler, scheduler_interval),
                listeners if callbacks else None,
            )
    except KeyboardInterrupt as stop:
        if listeners.error is None:
            raise
        print(stop, file=sys.stderr)
    if listeners.error is not None:
        raise listeners.error
    metrics = [json.loads(line) for line in run.metrics().splitlines()]
    trained = chosen.trained if isinstance(chosen.trained, nn.Module) else None
    return Run(Path(os.fsdecode(run.folder)).resolve(), run.text(), metrics, model, trained, run)


def _defense_name(defense: Any) -> dict[str, str]:
    if defense is None:
        return {}
    if not callable(defense):
        raise _engine.InputError(
            f"defense is {defense!r}, but must be a temper.Defense or a function; a built-in one "
            'is named by the key "defense.name"'
        )
    name = getattr(defense, "__qualname__", type(defense).__qualname__)
    return {"defense.name": "python", "defense.code": f"{defense.__module__}:{name}"}


def _optimizer_keys(optimizer: Any, scheduler: Any, interval: str | None) -> dict[str, str]:
    for what, given, example in (
        ("optimizer", optimizer, "lambda parameters: torch.optim.AdamW(parameters, 1e-3)"),
        (
            "scheduler",
            scheduler,
            "lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 30)",
        ),
    ):
        if given is not None and not callable(given):
            raise _engine.InputError(
                f"{what} must be a function that makes one, since a copy of the model is trained: "
                f"{example}"
            )
    require("scheduler_interval", interval, None, "step", "epoch")
    if (scheduler and not optimizer) or (interval and not scheduler):
        raise _engine.InputError(
            "scheduler needs optimizer, and scheduler_interval needs scheduler"
        )
    keys = {"optimizer.name": "given"} if optimizer else {}
    return keys | ({"optimizer.schedule": "constant"} if scheduler else {})
