"""A torch.utils.data.Dataset as the engine's own."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset

from temper import _engine, _generators

# Up to this size, images stay in memory after the first pass. Beyond it they are read on demand.
MOST_KEPT_BYTES = 256 << 20
VALUES_AT_ONCE = 1 << 19
# Resizing and other arithmetic may leave a pixel this far outside its range.
ROUNDING = 1e-3


def _image(item: Any) -> Tensor:
    """C×H×W, from a tensor like that, a PIL image, or an array with its channels at either end."""
    if isinstance(item, Tensor):
        return item.detach().cpu() if item.dim() == 3 else item.detach().cpu()[None]
    if getattr(item, "mode", "RGB") not in ("RGB", "L"):
        item = item.convert("RGB")
    pixels = torch.from_numpy(np.atleast_3d(np.array(item)))
    return pixels if pixels.size(0) <= 4 < pixels.size(2) else pixels.permute(2, 0, 1)


class _Reader:
    """Reads images, and learns from a first pass over them all how they are scaled."""

    def __init__(self, dataset: Dataset[Any], needs_labels: bool) -> None:
        self.dataset, self.name = dataset, f"the {type(dataset).__name__}"
        first = dataset[0]
        if isinstance(first, Mapping):
            raise _engine.InputError(f"{self.name} gives a dict, but must give (image, label)")
        self.is_bare = not isinstance(first, (tuple, list))
        self.has_labels = not self.is_bare and len(first) > 1
        if needs_labels and not self.has_labels:
            raise _engine.InputError(f"{self.name} gives no labels, but must give (image, label)")
        self.first = _image(first if self.is_bare else first[0])
        self.low, self.high = torch.inf, -torch.inf
        # Whether every value so far is a whole number, and whether it is one divided by 255.
        self.whole = self.in_255ths = True

    def read(self, indices: Iterable[int], key: int | None = None) -> tuple[Tensor, list[Any]]:
        """With a `key`, each image's random transforms depend on that and its index alone."""
        with _generators.kept() if key is not None else nullcontext():
            return self._read(indices, key)

    def _read(self, indices: Iterable[int], key: int | None) -> tuple[Tensor, list[Any]]:
        images, labels = [], []
        for index in indices:
            if key is not None:
                _generators.seed_all(hash((key, index)) % 2**63)
            sample: Any = (self.dataset[index],) if self.is_bare else self.dataset[index]
            item, label = sample[:2] if self.has_labels else (sample[0], 0)
            image = _image(item)
            if image.shape != self.first.shape or image.dtype != self.first.dtype:
                raise _engine.InputError(
                    f"image {index} of {self.name} is {tuple(image.shape)} in {image.dtype}, but "
                    f"image 0 is {tuple(self.first.shape)} in {self.first.dtype}"
                )
            # A dataset may fill one tensor again and again.
            images.append(image.clone())
            labels.append(torch.as_tensor(label).tolist())
        return torch.stack(images), labels

    def survey(self, images: Tensor) -> Tensor:
        """Notes their range, and returns them as bytes if that loses nothing."""
        floats = images if images.dtype == torch.float64 else images.float()
        low, high = (end.item() for end in floats.aminmax())
        if not (low >= -ROUNDING and high <= 255 + ROUNDING):
            raise _engine.InputError(
                f"{self.name} ranges from {low:g} to {high:g}, but pixels lie in [0, 1] or from 0 "
                "to 255; normalisation belongs in the model"
            )
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.whole &= floats.equal(floats.round())
        levels = (floats * 255).round().clamp(0, 255)
        is_exact = floats.equal(levels / 255)
        self.in_255ths &= is_exact
        return levels.byte() if is_exact and images.is_floating_point() else images

    def scaled(self, images: Tensor) -> Tensor:
        """As bytes if all the dataset's values are 8-bit levels, or else as floats in [0, 1]."""
        is_integer = not (self.first.is_floating_point() or self.first.dtype == torch.bool)
        in_levels = is_integer or self.high > 1 + ROUNDING
        if in_levels and not self.whole and self.high < 16:
            raise _engine.InputError(
                f"{self.name} ranges from {self.low:g} to {self.high:g}, which is neither [0, 1] "
                "nor pixel levels from 0 to 255"
            )
        if images.dtype == torch.uint8 and (is_integer or not in_levels):
            return images
        floats = images.to(torch.promote_types(self.first.dtype, torch.float32))
        if images.dtype != self.first.dtype:  # `survey` has made bytes of them
            floats /= 255
        if in_levels:
            return floats.byte() if self.whole else (floats / 255).clamp(0, 1)
        return (floats * 255).round().byte() if self.in_255ths else floats.clamp(0, 1)

    def labels(self, indices: Iterable[int]) -> Tensor:
        return _engine.labels_of(
            _stacked([torch.as_tensor(self.dataset[i][1]).tolist() for i in indices]), self.name
        )


def _stacked(labels: list[Any]) -> Tensor:
    return torch.tensor(labels, dtype=torch.float64)


def _rows_within(limit: int, reader: _Reader) -> Tensor | None:
    """The samples from all classes of a sorted dataset; None if the first will do."""
    size = len(reader.dataset)
    # torchvision's datasets list their labels, which saves decoding every image.
    listed = np.asarray(getattr(reader.dataset, "targets", ()))
    if listed.shape == (size,) and listed.dtype.kind in "iu":
        labels = torch.from_numpy(np.unique(listed, return_inverse=True)[1])
    elif _engine.is_sorted_by_class(reader.labels(range(min(size, max(limit, 64))))):
        labels = reader.labels(range(size))
    else:
        return None
    return _engine.rows_from_all_classes(labels, limit)


def _listed_classes(dataset: Dataset[Any]) -> list[str]:
    """Its `classes`, or those of the datasets inside it, if its labels are their places."""
    if isinstance(dataset, Subset):
        return _listed_classes(dataset.dataset)
    if not isinstance(dataset, ConcatDataset):
        names = [str(each) for each in getattr(dataset, "classes", None) or ()]
        return [] if getattr(dataset, "target_transform", None) else names
    parts = [_listed_classes(part) for part in dataset.datasets]
    longest = max(parts, key=len)
    for label, name in (pair for part in parts for pair in enumerate(part)):
        if name in longest and longest[label] != name:
            raise _engine.InputError(
                f"the parts of the ConcatDataset give the class '{name}' the labels {label} and "
                f"{longest.index(name)}; give them the same classes"
            )
    return longest


def _class_names(dataset: Dataset[Any], labels: Tensor) -> list[str]:
    names = _listed_classes(dataset)
    if labels[0].numel() > 1:
        return names if len(names) == labels.size(1) else [str(i) for i in range(labels.size(1))]
    return [] if labels.max() >= len(names) else names


def _is_random(reader: _Reader, rows: list[int], may_be: bool) -> bool:
    first, again, other = (reader.read(rows, key) for key in (0, 0, 1))
    changes = [first[0].ne(each[0]).flatten(1).any(1) for each in (again, other)]
    if first[1] != other[1]:
        raise _engine.InputError(f"{reader.name} gives other labels each time, but they must stay")
    if not changes[1].any():
        return False
    fault = f"{reader.name} gives another image {rows[int(changes[1].byte().argmax())]} each time"
    if not may_be:
        raise _engine.InputError(f"{fault}; only a training set may have random transforms")
    if changes[0].any():
        raise _engine.InputError(
            f"{fault}, even with the same seed, so a run could not be repeated or resumed; have it "
            "draw from the global generator of PyTorch, NumPy or Python"
        )
    return True


@_generators.kept()
def engine_dataset(
    dataset: Dataset[Any], limit: int | None = None, for_training: bool = False
) -> _engine.Dataset:
    """At most `limit` samples. It reads them once, for their labels and their range."""
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        raise _engine.InputError(
            f"the dataset is a {type(dataset).__name__}, but needs len() and indexing; of a "
            "DataLoader, pass its .dataset"
        )
    if len(dataset) == 0:
        raise _engine.InputError(f"the {type(dataset).__name__} is empty")
    reader = _Reader(dataset, needs_labels=not for_training)
    size = min(len(dataset), limit) if limit and limit > 0 else len(dataset)
    chosen = _rows_within(size, reader) if size < len(dataset) else None
    rows = torch.arange(size) if chosen is None else chosen
    is_random = _is_random(reader, rows[:20].tolist(), may_be=for_training)
    # One block for all, since many small ones would fragment the heap.
    kept = None if is_random else torch.empty(0, *reader.first.shape, dtype=torch.uint8)
    labels: list[Any] = []
    for some in rows.split(1 + VALUES_AT_ONCE // max(1, reader.first.numel())):
        images, more_labels = reader.read(some.tolist(), 0 if is_random else None)
        images, start = reader.survey(images), len(labels)
        labels += more_labels
        if kept is not None and (start == 0 or images.element_size() > kept.element_size()):
            fits = size * images[0].nbytes <= MOST_KEPT_BYTES
            earlier, kept = (
                kept[:start],
                images.new_empty(size, *images.shape[1:]) if fits else None,
            )
            if kept is not None:
                kept[:start] = earlier.to(kept.dtype) / 255
        if kept is not None:
            kept[start : len(labels)] = (
                images if images.dtype == kept.dtype else images.to(kept.dtype) / 255
            )

    if is_random and reader.first.is_floating_point():  # other draws may lie between the levels
        reader.whole = reader.in_255ths = False

    def fetch(indices: Tensor, key: int | None) -> Tensor:
        return reader.scaled(reader.read(rows[indices].tolist(), key)[0])

    source = fetch if kept is None else reader.scaled(kept)
    stacked = _stacked(labels)
    names = _class_names(dataset, stacked) if reader.has_labels else []
    return _engine.Dataset(
        source, stacked, names, reader.name, chosen, reader.has_labels, is_random
    )
