"""Any file that Temper opens, as a torch.nn.Module."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from temper import _engine, architectures
from temper._engine_module import EngineModule, normaliser_of
from temper._live import Context
from temper._trained import given_model


class StoredModule(EngineModule):
    """An export, TorchScript or a plugin's model. A copy opens its file's content again."""

    def __init__(self, classifier: Any, content: bytes, request: tuple[Any, ...]) -> None:
        super().__init__(classifier)
        self._content, self._request = content, request

    def __reduce__(self) -> tuple[Any, ...]:
        modes = [module.training for module in self.modules()]
        weights = dict(self.named_parameters()) | dict(self.named_buffers())
        return (
            _reopened,
            (self._content, self._request, weights, modes),
            {"_temper_context": self._temper_context},
        )


def _reopened(
    content: bytes, request: tuple[Any, ...], weights: dict[str, Tensor], modes: list[bool]
) -> nn.Module:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        model = StoredModule(_engine.open_model(file.name, *request, None)[0], content, request)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        tensor.data = weights[name].detach().clone()
        tensor.requires_grad_(weights[name].requires_grad)
    for module, training in zip(model.modules(), modes, strict=True):
        module.training = training
    return model


def load_model(
    path: str | Path,
    *,
    model: nn.Module | None = None,
    device: torch.device | str = "cpu",
    size: Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    arch: str = "",
    zoo: str = "",
    norm: str = "",
    pick: str = "",
    trust: bool = False,
) -> nn.Module:
    """Opens a run, a file or "hf:OWNER/NAME" as a module in eval mode for images in [0, 1].

    `model` is the module that a run was trained from, if `temper.train` was given one. `size` is
    the images' C×H×W where the file does not say, by default 3×32×32. The others are eval-robust's
    flags.
    """
    on_hub = str(path).startswith("hf:")
    file = Path(path) if on_hub else Path(path).expanduser().resolve()
    if not on_hub and not file.exists():
        raise _engine.InputError(f"{path}: no such file or folder")
    if (mean is None) != (std is None):
        raise _engine.InputError("mean and std need each other")
    images = torch.zeros(1, *size, device=device) if size else torch.empty(0, device=device).device
    stated = (
        None if mean is None or std is None else (np.ravel(mean).tolist(), np.ravel(std).tolist())
    )
    request = (images, arch, stated, zoo, norm, pick, trust)
    opened = _engine.open_model(str(file), *request, given_model(model))
    classifier, own, means, deviations, per_image, names, preprocessing, classes = opened[:8]
    family, has_unchecked_activation = opened[8:]
    is_built_in = family in architectures.FAMILIES
    normaliser = normaliser_of(means, deviations, per_image, not is_built_in).to(device)
    module: Any
    if is_built_in:
        weights = {
            f"{layer.name}.{key}": tensor
            for layer in classifier.submodules()
            for key, tensor in (layer.parameters | layer.buffers).items()
            if layer.name != "normaliser"
        }
        module = architectures.build(family, weights, normaliser)
    elif own is None:
        content = (file / "best.safetensors" if file.is_dir() else file).read_bytes()
        module = StoredModule(classifier, content, request)
    else:
        module = nn.Sequential(normaliser, own) if means or per_image else own
    module._temper_context = Context(classes, names, preprocessing, has_unchecked_activation)
    if names and not hasattr(module, "classes"):
        module.classes = names
    return module.eval()
