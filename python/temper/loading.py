"""Any file that Temper opens, as a torch.nn.Module."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from temper import _engine
from temper._live import given_model


class Normalize(nn.Module):
    """(images - mean) / std, by channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class EngineModule(nn.Module):
    """A model that the engine runs. Its parameters and buffers are the engine's own tensors."""

    def __init__(self, classifier: Any, request: tuple[Any, ...]) -> None:
        super().__init__()
        self._classifier, self._request = classifier, request
        self._layers = []
        for layer in classifier.submodules():
            module: nn.Module = self
            for name in filter(None, layer.name.split(".")):
                if name not in module._modules:
                    module.add_module(name, nn.Module())
                module = module.get_submodule(name)
            own = layer.parameters | layer.buffers
            for name in layer.parameters:
                own[name].__class__ = nn.Parameter  # a new Parameter would get no gradients
                module.register_parameter(name, own[name])
            for name in layer.buffers:
                module.register_buffer(name, own[name], persistent=layer.name != "normaliser")
            self._layers.append((layer, module, own))

    def forward(self, images: Tensor) -> Tensor:
        for layer, module, own in self._layers:
            layer.set_training(module.training)
            for name, tensor in own.items():
                present = getattr(module, name)
                if present is tensor:
                    continue
                # to() replaces buffers.
                tensor.data = present.data
                setattr(module, name, tensor)
        return self._classifier(images)

    def __reduce__(self) -> tuple[Any, ...]:
        modes = [module.training for module in self.modules()]
        weights = dict(self.named_parameters()) | dict(self.named_buffers())
        return _reopened, (self._request, weights, modes)


def _reopened(request: tuple[Any, ...], weights: dict[str, Tensor], modes: list[bool]) -> nn.Module:
    model = EngineModule(_engine.open_model(*request, None)[0], request)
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
    request = (str(file), images, arch, stated, zoo, norm, pick, trust)
    opened = _engine.open_model(*request, given_model(model))
    classifier, own, means, deviations, per_image, classes = opened
    if own is None or per_image:
        module: nn.Module = EngineModule(classifier, request)
    elif means:
        module = nn.Sequential(Normalize(means, deviations).to(device), own)
    else:
        module = own
    if classes and not hasattr(module, "classes"):
        module.classes = classes
    return module.eval()
