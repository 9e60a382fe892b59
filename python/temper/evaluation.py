"""eval-robust as a function."""

import copy
import html
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from temper import _engine, _ranks
from temper._calls import check_flags, options_of
from temper._datasets import engine_dataset
from temper._layers import borrowed
from temper._live import (
    Model,
    classifier_of,
    context_of,
    device_of,
    first_weight,
    owner,
    state_digest,
)
from temper._own_attack import OwnAttack, named_attacks

Number = float | str
File = str | Path


class Report:
    """What an evaluation has found. `Report(folder)` opens a stored one.

    `report["KEY"]` gives a key of report.json, and a notebook shows the page. `robust`, `labels`,
    `clean_predictions`, `distances` and `indices` are arrays with an entry for each sample.
    `indices` has each one's place in the dataset. A distance is that
    of the adversarial example found, or NaN. After a minimum-norm attack it is the least found, or
    infinity. An evaluation on corruptions has NaN as its `clean_accuracy`.

    After a certification, `certified_accuracy` is the proven lower bound, `certified_radii` has
    each sample's radius, and `robust_accuracy` is the upper bound that the attack leaves.
    After triage, `closeness` says how near each sample came to falling, from 0 to 1. A report is
    `partial` if it has ended below `min_robust`, and its `unfinished` samples then count as robust.
    """

    def __init__(self, folder: File | _engine.Report) -> None:
        own = folder if isinstance(folder, _engine.Report) else _engine.read_report(str(folder))
        self._own: _engine.Report | None = own
        self.folder = Path(os.fsdecode(own.folder))
        self._json, self._text, self._page = json.loads(own.json()), own.text(), own.page()
        self.clean_accuracy, self.robust_accuracy = own.clean_accuracy, own.robust_accuracy
        self.warnings: list[str] = self["warnings"]
        if own.certified_radii is not None:
            self.certified_accuracy = own.certified_accuracy
            self.certified_radii = own.certified_radii.numpy().copy()
        self.partial: bool = self._json.get("partial", False)
        if own.unfinished is not None:
            self.unfinished = own.unfinished.numpy().copy()
        if own.closeness is not None:
            self.closeness = own.closeness.numpy().copy()
        if own.labels is not None:  # a transfer matrix has samples only in its parts
            self.robust = own.fails_at.isinf().numpy()
            self.labels = own.labels.numpy().copy()
            self.clean_predictions = own.clean_predictions.numpy()
            self.distances = own.distances.numpy()
            self.indices = np.array(
                self._json.get("read", {}).get("indices", range(len(self.labels)))
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own": None}

    def __getitem__(self, key: str) -> Any:
        return self._json[key]

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        page = html.escape(self._page)
        return f'<iframe sandbox srcdoc="{page}" width="100%" height="600"></iframe>'


class ThresholdMissed(RuntimeError):
    """An accuracy is below `min_clean`, `min_robust` or the `baseline`. It holds the `report`."""

    report: Report


def evaluate(
    model: Model | File,
    dataset: Dataset[Any] | File | None = None,
    *,
    eps: Number | Sequence[Number] | None = None,
    norm: str | Sequence[str] | None = None,
    attack: str | OwnAttack | Sequence[str | OwnAttack] | None = None,
    adversarial: Tensor | np.ndarray | None = None,
    name: str | None = None,
    steps: int | None = None,
    step_size: Number | None = None,
    restarts: int | None = None,
    draws: int | None = None,
    certify: str | None = None,
    sigma: Number | None = None,
    alpha: Number | None = None,
    all_draws: bool = False,
    seed: int | None = None,
    data: File | None = None,
    split: str | None = None,
    limit: int | None = None,
    labels: str | None = None,
    among: str | None = None,
    corruptions: File | None = None,
    device: torch.device | str | None = None,
    precision: str | None = None,
    batch_size: int | None = None,
    no_autotune: bool = False,
    output: File | None = None,
    resume: bool = False,
    overwrite: bool = False,
    save_tensors: bool = False,
    save_png: bool = False,
    min_robust: Number | None = None,
    min_clean: Number | None = None,
    baseline: File | None = None,
    max_drop: Number | None = None,
    arch: str | None = None,
    zoo: str | None = None,
    pick: str | None = None,
    resize: int | str | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    no_normalize: bool = False,
    trust: bool = False,
    transfer_from: Model | File | None = None,
    transfer_arch: str | None = None,
    transfer_zoo: str | None = None,
    transfer_pick: str | None = None,
    transfer_resize: int | str | Sequence[int] | None = None,
    transfer_mean: float | Sequence[float] | None = None,
    transfer_std: float | Sequence[float] | None = None,
    transfer_no_normalize: bool = False,
    plugin: File | None = None,
    settings: Mapping[str, Any] | None = None,
    shard: bool = True,
    verbose: bool = False,
) -> Report:
    """Attacks a model as eval-robust does, and writes the same folder.

    `model` takes images in [0, 1], or is a file or run folder. `dataset` gives (image, label), or
    is a dataset's folder, file or name. Each keyword means what eval-robust's flag of that name
    does, and `settings` has the keys of --set, such as "attack.eot". A live model is attacked on
    the device that it is on, unless `device` names another for a copy of it.

    An attack may be a function `(model, images, labels, eps)` that returns images, and
    `adversarial` may hold an example for each sample. Both are projected and confirmed. Under
    torchrun, ranks that make the same call share the work, unless `shard` is False.
    """
    keywords = dict(locals())
    for key in ("model", "dataset", "adversarial", "plugin", "settings", "shard", "verbose"):
        del keywords[key]
    check_flags(shard=shard, verbose=verbose)
    own_attacks: list[Any] = []
    digests: list[str] = []
    if callable(attack) or isinstance(attack, (list, tuple)):
        listed = list(attack) if isinstance(attack, (list, tuple)) else [attack]
        keywords["attack"], own_attacks, digests = named_attacks(listed)
    if adversarial is not None and not isinstance(adversarial, (Tensor, np.ndarray)):
        raise _engine.InputError(
            f"adversarial is a {type(adversarial).__name__}, but must be a tensor of N×C×H×W"
        )
    examples = None if adversarial is None else torch.as_tensor(adversarial)
    keys = options_of(settings or {})
    if plugin is not None:
        _engine.load_plugin(str(plugin))

    images = None
    if isinstance(dataset, (str, Path)):
        if data is not None:
            raise _engine.InputError("dataset and data are one setting, which is given twice")
        keywords["data"] = dataset
    elif dataset is not None:
        count = options_of({"limit": limit}).get("limit", keys.get("data.limit"))
        images = engine_dataset(dataset, count if isinstance(count, int) else None)

    subject: str | _engine.LiveModel
    place = torch.device("cpu")
    if isinstance(model, (str, Path)):
        subject = str(model)
        if callable(transfer_from):
            place = keywords["device"] = _placed(transfer_from, device)[1]
    else:
        wanted = keywords.pop("device")
        model, place = _placed(model, keys.pop("device", None) if wanted is None else wanted)
        subject = _live(model, place, preprocesses=images is None)
    surrogate = None
    if callable(transfer_from):
        surrogate = _live(_placed(keywords.pop("transfer_from"), place)[0], place, False)
    given = {key: value for key, value in options_of(keywords).items() if value is not False}
    for key, value in given.items():
        if value == []:
            raise _engine.InputError(f"{key} is an empty list")
    shards = False
    if shard and _ranks.rank_count() > 1:
        models = [getattr(each, "sha256", each) for each in (subject, surrogate)]
        sums = None if examples is None else examples.cpu().double().sum().item()
        work = (
            models,
            images and images.fingerprint(),
            given | {"device": None},
            keys,
            digests,
            sums,
        )
        shards = _ranks.all_have_come(work)
    turn = nullcontext() if shards else _ranks.rank_after_rank(given)
    with borrowed(owner(model) if callable(model) else None), turn:
        found = _engine.evaluate(
            subject, surrogate, images, given, keys, verbose, own_attacks, examples, shards
        )
    report = Report(found)
    if found.missed_thresholds:
        error = ThresholdMissed("; ".join(found.missed_thresholds))
        error.report = report
        raise error
    return report


def _live(model: Model, place: torch.device, preprocesses: bool) -> _engine.LiveModel:
    """With what `load_model` has known of it. A Dataset's images are taken as they are."""
    name = type(model).__name__ if isinstance(model, nn.Module) else "function"
    own, module = context_of(model), owner(model)
    # A wrapper keeps the classes of a loaded model, but may prepare the images itself.
    inner = [each for each in map(context_of, module.modules() if module else ()) if each]
    names = inner[0].class_names if own or len(inner) == 1 else []
    preprocessing = own.preprocessing if own and preprocesses else {}
    is_unchecked = bool(own and own.has_unchecked_activation)
    return _engine.LiveModel(
        classifier_of(model), name, state_digest(model), place, names, preprocessing, is_unchecked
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
