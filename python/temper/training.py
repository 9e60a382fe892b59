"""train-robust as a function."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset

from temper import _engine
from temper._components import Given, providing
from temper._live import device_of
from temper.loading import load_model


@dataclass
class Run:
    """A finished run. It prints as train-robust's table of test figures."""

    folder: Path
    table: str
    _model: nn.Module | None = None

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One entry for each epoch."""
        lines = (self.folder / "metrics.jsonl").read_text("utf-8").splitlines()
        return [json.loads(line) for line in lines]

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
    given = Given(model, defense, trusted=True, folders=(str(Path(recipe).resolve().parent),))
    keys: dict[str, Any] = {} if output is None else {"output": output}
    if model is not None:
        keys["model.arch"] = "python"
    if defense is not None:
        # A resume compares the name.
        name = getattr(defense, "__qualname__", type(defense).__qualname__)
        keys |= {"defense.name": "python", "defense.code": f"{defense.__module__}:{name}"}
    if dataset is not None:
        keys |= {"data.name": "python-dataset", "data.path": "."}
        given.datasets["train"] = dataset
    if test_dataset is not None:
        if dataset is None:
            raise _engine.InputError("test_dataset needs a dataset too")
        given.datasets["test"] = test_dataset
    keys |= settings or {}
    words = [f"--set={key}={_as_toml(value)}" for key, value in keys.items()]
    words += ["--resume"] * resume + ["--overwrite"] * overwrite

    # The first GPU is also where a model lands on every rank of a script that chooses none.
    home = torch.device("cpu") if model is None else device_of(model, torch.device("cpu"))
    gpu = home if home.type == "cuda" and home.index > 0 else None
    with providing(given):
        folder, table, _ = _engine.train(["train-robust", *words, "--", str(recipe)], gpu)
    return Run(Path(folder).resolve(), table, model)


def _as_toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
