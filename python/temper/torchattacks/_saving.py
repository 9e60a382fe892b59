"""torchattacks' files of adversarial examples."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from temper._calls import require
from temper._live import classifier_of


def save(
    attack: Any,
    data_loader: Iterable[tuple[Tensor, Tensor]],
    save_path: str | Path | None = None,
    verbose: bool = True,
    return_verbose: bool = False,
    save_predictions: bool = False,
    save_clean_inputs: bool = False,
    save_type: str = "float",
) -> tuple[float, float, float] | None:
    """Attacks every batch, and saves the images in [0, 1], or as bytes if `save_type` is "int".

    With `return_verbose` it returns the accuracy that is left in percent, the mean L2 distance of
    the successes, and the seconds that the last batch took.
    """
    require("save_type", save_type, "float", "int")
    parts: dict[str, list[Tensor]] = {
        key: [] for key in ("adv_inputs", "labels", "preds", "clean_inputs")
    }
    model, seconds = classifier_of(attack.model), 0.0
    for images, labels in data_loader:
        started = time.perf_counter()
        found = attack(images, labels)
        for key, values in zip(parts, (found, labels, model.predict(found), images), strict=True):
            parts[key].append(values.detach().cpu())
        seconds = time.perf_counter() - started
    stored: dict[str, Any] = {key: torch.cat(values) for key, values in parts.items()}
    broken = stored["preds"] != stored["labels"]
    accuracy = 100 * (1 - broken.double().mean().item())
    changes = (stored["adv_inputs"] - stored["clean_inputs"])[broken]
    distance = changes.flatten(1).norm(dim=1).mean().item()
    for key in ("adv_inputs", "clean_inputs"):
        pixels = attack.inverse_normalize(stored[key]) if attack._normalisation else stored[key]
        stored[key] = (pixels * 255).round().clamp(0, 255).byte() if save_type == "int" else pixels
    for key, wanted in (("preds", save_predictions), ("clean_inputs", save_clean_inputs)):
        if not wanted:
            del stored[key]
    if save_path is not None:
        torch.save(stored | {"save_type": save_type}, save_path)
    if verbose:
        print(f"robust accuracy: {accuracy:.2f}%; mean L2 distance: {distance:.5f}")
    return (accuracy, distance, seconds) if return_verbose else None


def load(
    load_path: str | Path,
    batch_size: int = 128,
    shuffle: bool = False,
    normalize: Mapping[str, Sequence[float]] | None = None,
    load_predictions: bool = False,
    load_clean_inputs: bool = False,
) -> DataLoader[Any]:
    """Batches of the examples and the labels, and then of the predictions and the clean images."""
    stored = torch.load(load_path, weights_only=True)

    def images(key: str) -> Tensor:
        pixels = stored[key] / 255 if stored["save_type"] == "int" else stored[key]
        if normalize is None:
            return pixels
        mean, std = (torch.tensor(normalize[part]).view(-1, 1, 1) for part in ("mean", "std"))
        return (pixels - mean) / std

    columns = [images("adv_inputs"), stored["labels"]]
    if load_predictions:
        columns.append(stored["preds"])
    if load_clean_inputs:
        columns.append(images("clean_inputs"))
    return DataLoader(TensorDataset(*columns), batch_size, shuffle)
