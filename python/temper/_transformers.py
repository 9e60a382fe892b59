"""An image classifier of the package transformers, with its own preprocessing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from temper import _engine
from temper.architectures import Normalize

FILTERS = {2: "bilinear", 3: "bicubic"}


class Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).logits


def classifier_from_transformers(
    transformers: Any, name: str
) -> tuple[nn.Module, str, dict[str, str], list[str]]:
    """The module for images in [0, 1], its architecture, its preprocessing and its classes."""
    try:
        network, loading = transformers.AutoModelForImageClassification.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0]}"
        raise _engine.InputError(f"hf:{name} is not an image classifier: {cause}") from error
    if missing := sorted(loading["missing_keys"]):
        raise _engine.InputError(
            f"hf:{name} is not an image classifier: it has no weights for {missing[0]}"
        )
    normalises = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalises else ([0.0], [1.0])
    normaliser = Normalize(mean, std)
    resize, crop = _sizes_of(processor)
    resample = int(getattr(processor, "resample", None) or 0)
    if resample not in FILTERS or not _repeats(processor, resize, crop, normaliser):
        raise _engine.InputError(
            f"hf:{name} has a {type(processor).__name__}, whose steps Temper cannot repeat; give "
            "temper.evaluate the module, and a Dataset of its images before the normalisation"
        )
    preprocessing = {"resize": ",".join(map(str, resize)), "interpolation": FILTERS[resample]}
    if crop:
        preprocessing |= {"center_crop": ",".join(map(str, crop)), "crop_rounds_down": "true"}
    names = [str(network.config.id2label[label]) for label in range(network.config.num_labels)]
    module = nn.Sequential(normaliser, Logits(network.float()))
    return module, network.config.model_type, preprocessing, names


def _sizes_of(processor: Any) -> tuple[list[int], list[int]]:
    """The short side or the height and width that it scales to, and those of its crop."""

    def sides(size: Any) -> list[int]:
        size = dict(size or {})
        found = [size.get("shortest_edge")] if size.get("shortest_edge") else None
        return found or [size.get("height") or 1, size.get("width") or 1]

    size = sides(getattr(processor, "size", None))
    if getattr(processor, "crop_pct", None) and len(size) == 1:
        # ConvNeXt's processor squashes images of 384 pixels and more.
        return ([int(size[0] / processor.crop_pct)], size * 2) if size[0] < 384 else (size * 2, [])
    return size, sides(processor.crop_size) if getattr(processor, "do_center_crop", False) else []


def _repeats(processor: Any, resize: list[int], crop: list[int], normaliser: nn.Module) -> bool:
    """Whether these steps give the processor's own result on a made-up picture."""
    from PIL import Image  # noqa: PLC0415 - transformers has brought it

    height, width = 301, 419
    noise = np.random.default_rng(0).integers(0, 256, (height // 6, width // 6, 3), np.uint8)
    picture = Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR)
    down, across = resize if len(resize) == 2 else (resize[0], resize[0] * width // height)
    pixels = torch.tensor(np.array(picture.resize((across, down), int(processor.resample))))
    if crop:
        top, left = (down - crop[0]) // 2, (across - crop[-1]) // 2
        pixels = pixels[top : top + crop[0], left : left + crop[-1]]
    ours = normaliser(pixels.permute(2, 0, 1)[None] / 255)
    theirs = processor(picture, return_tensors="pt")["pixel_values"]
    return ours.shape == theirs.shape and bool((ours - theirs).abs().mean() < 0.02 * ours.std())
