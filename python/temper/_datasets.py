"""A torch.utils.data.Dataset as the engine's own."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from temper import _engine

# Up to this size, images stay in memory after the first pass. Beyond it they are read on demand.
MOST_KEPT_BYTES = 256 << 20
VALUES_AT_ONCE = 1 << 22
# Resizing and other arithmetic may leave a pixel this far outside its range.
ROUNDING = 1e-3


def _image(item: Any) -> Tensor:
    """C×H×W, from a tensor like that, or from a PIL image or an array that is H×W or H×W×C."""
    if isinstance(item, Tensor):
        return item.detach().cpu() if item.dim() == 3 else item.detach().cpu()[None]
    if getattr(item, "mode", "RGB") not in ("RGB", "L"):
        item = item.convert("RGB")
    return torch.from_numpy(np.atleast_3d(np.array(item))).permute(2, 0, 1)


class _Reader:
    """Reads images, and learns from a first pass over them all how they are scaled."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.dataset, self.name = dataset, f"the {type(dataset).__name__}"
        self.first = _image(dataset[0][0])
        self.low, self.high = torch.inf, -torch.inf
        # Whether every value so far is a whole number, and whether it is one divided by 255.
        self.whole = self.in_255ths = True

    def read(self, indices: Iterable[int]) -> tuple[Tensor, list[Tensor]]:
        images, labels = [], []
        for index in indices:
            item, label = self.dataset[index][:2]
            image = _image(item)
            if image.shape != self.first.shape or image.dtype != self.first.dtype:
                raise _engine.InputError(
                    f"image {index} of {self.name} is {tuple(image.shape)} in {image.dtype}, but "
                    f"image 0 is {tuple(self.first.shape)} in {self.first.dtype}"
                )
            # A dataset may fill one tensor again and again.
            images.append(image.clone())
            labels.append(torch.as_tensor(label).cpu().clone())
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
        floats = images.to(torch.promote_types(self.first.dtype, torch.float32))
        if images.dtype != self.first.dtype:  # `survey` has made bytes of them
            floats /= 255
        if in_levels:
            return floats.byte() if self.whole else (floats / 255).clamp(0, 1)
        return (floats * 255).round().byte() if self.in_255ths else floats.clamp(0, 1)

    def fetch(self, indices: Tensor) -> Tensor:
        return self.scaled(self.read(indices.tolist())[0])


def engine_dataset(dataset: Dataset[Any], limit: int | None = None) -> _engine.Dataset:
    """Its first `limit` samples. It reads them once, for their labels and their range."""
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
        raise _engine.InputError(
            f"the dataset is a {type(dataset).__name__}, but needs len() and indexing; of a "
            "DataLoader, pass its .dataset"
        )
    if len(dataset) == 0:
        raise _engine.InputError(f"the {type(dataset).__name__} is empty")
    size = min(len(dataset), limit) if limit and limit > 0 else len(dataset)
    reader = _Reader(dataset)
    probed = range(min(size, 20))
    changed = reader.read(probed)[0].ne(reader.read(probed)[0]).flatten(1).any(1)

    kept: list[Tensor] = []
    labels: list[Tensor] = []
    kept_bytes, at_once = 0, 1 + VALUES_AT_ONCE // max(1, reader.first.numel())
    for start in range(0, size, at_once):
        images, more_labels = reader.read(range(start, min(size, start + at_once)))
        labels += more_labels
        kept.append(reader.survey(images))
        if changed.any():
            raise _engine.InputError(
                f"{reader.name} gives another image {int(changed.byte().argmax())} each time; "
                "leave out its random transforms, and set data.crop and data.flip in the recipe"
            )
        kept_bytes += kept[-1].nbytes
        if kept_bytes > MOST_KEPT_BYTES:
            kept.clear()

    stacked = torch.stack(labels)
    count = stacked.size(1) if stacked[0].numel() > 1 else 0
    classes = [str(each) for each in getattr(dataset, "classes", None) or range(count)]
    source = torch.cat([reader.scaled(part) for part in kept]) if kept else reader.fetch
    return _engine.Dataset(source, stacked, classes, reader.name)
