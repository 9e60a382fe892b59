"""eval-robust as a function."""

import copy
import csv
import html
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset

from temper import _engine
from temper._calls import as_text, require
from temper._components import Given, providing
from temper._live import Model, classifier_of, device_of, first_weight, state_digest


class Report:
    """An evaluation's folder. `report["KEY"]` reads report.json, and a notebook shows the page.

    `robust`, `labels`, `clean_predictions` and `distances` have an entry for each sample. A
    distance is that of the adversarial example found, or NaN. After a minimum-norm attack it is the
    least found, or infinity. An evaluation on corruptions has no `clean_accuracy`.
    """

    def __init__(self, folder: str | Path, table: str = "") -> None:
        self.folder = Path(folder)
        self._table = table
        self._json = json.loads((self.folder / "report.json").read_text("utf-8"))
        self.clean_accuracy: float = (
            np.nan if self["clean_accuracy"] is None else self["clean_accuracy"]
        )
        self.robust_accuracy: float = self["robust_accuracy"]
        self.warnings: list[str] = self["warnings"]
        with open(
            self.folder / "samples.csv", encoding="utf-8", errors="replace", newline=""
        ) as file:
            rows = list(csv.DictReader(file))
        self.robust = np.array([row["robust"] == "1" for row in rows])
        self.labels = np.array([int(row["label"]) for row in rows])
        self.clean_predictions = np.array([int(row["clean_prediction"]) for row in rows])
        self.distances = np.array([float(row.get("distance") or "nan") for row in rows])

    def __getitem__(self, key: str) -> Any:
        return self._json[key]

    def __repr__(self) -> str:
        return self._table or f"clean {self.clean_accuracy:.2%}, robust {self.robust_accuracy:.2%}"

    def _repr_html_(self) -> str:
        page = html.escape((self.folder / "report.html").read_text("utf-8", "replace"))
        return f'<iframe sandbox srcdoc="{page}" width="100%" height="600"></iframe>'


class ThresholdMissed(RuntimeError):
    """An accuracy is below `min_clean`, `min_robust` or the `baseline`. It holds the `report`."""

    report: Report


def _checked(folder: str, table: str, misses: list[str]) -> Report:
    report = Report(folder, table)
    if misses:
        error = ThresholdMissed("; ".join(misses))
        error.report = report
        raise error
    return report


def evaluate(
    model: Model | str | Path,
    dataset: Dataset[Any] | str | Path | None = None,
    *,
    eps: float | str | Sequence[float] | None = None,
    output: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Report:
    """Attacks a model as eval-robust does, and writes the same folder.

    `model` takes images in [0, 1], or is a file or run folder. `dataset` gives (image, label),
    or is what --data takes. Other keywords are flags, as in `attack="pgd", resume=True`, and
    `settings` are the keys of --set. A live model is attacked on the device that it is on, unless
    `device` names another for a copy of it.
    """
    require("nproc", flags.get("nproc", 1), 1)
    given = Given(limit=flags.get("limit"), trusted=bool(flags.get("trust")))
    if isinstance(dataset, (str, Path)):
        flags["data"] = dataset
    elif dataset is not None:
        given.datasets["test"], flags["data"] = dataset, "python-dataset"
    flags |= {"eps": eps, "output": output}
    words = ["eval-robust", *(f"--set={k}={as_text(v)}" for k, v in (settings or {}).items())]
    with providing(given):
        if isinstance(model, (str, Path)):
            return _checked(*_engine.evaluate([*words, *_words(flags), "--", str(model)]))
        for flag in ("arch", "zoo", "pick", "resize", "mean", "std"):
            if flag in flags or f"model.{flag}" in (settings or {}):
                raise _engine.InputError(f"{flag} is for a file; a live model is taken as it is")
        model, device = _placed(model, flags.pop("device", None))
        weight = first_weight(model)
        if weight is not None and weight.dtype == torch.float64:
            flags.setdefault("precision", "fp64")
        name = type(model).__name__ if isinstance(model, nn.Module) else "function"
        words += [*_words(flags), name]
        return _checked(
            *_engine.evaluate_live(words, classifier_of(model), state_digest(model), device)
        )


def _placed(model: Model, wanted: torch.device | str | None) -> tuple[Model, torch.device]:
    """The model stays where it is. For another device, a copy of it goes there."""
    home = device_of(model, torch.device("cpu"))
    if wanted is None:
        if home.type == "cpu":
            _engine.mention_idle_gpu('the model is on the CPU; move it, or pass device="cuda"')
        return model, home
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(wanted)
        if device.index is None and device.type == home.type:
            return model, home
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise _engine.InputError(f"the device {wanted!r} cannot be used: {error}") from error
    if first_weight(model) is None or device == home:
        return model, device
    if not isinstance(model, nn.Module):
        raise _engine.InputError(f"this method's module is on {home}; move it to {device} first")
    return copy.deepcopy(model).to(device), device


def _words(flags: Mapping[str, Any]) -> list[str]:
    return [
        "--" + name.replace("_", "-") + ("" if value is True else f"={as_text(value)}")
        for name, value in flags.items()
        if value is not None and value is not False
    ]
