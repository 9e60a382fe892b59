"""RobustBench's `load_model` and `clean_accuracy`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from temper import _engine, loading
from temper._calls import require
from temper.autoattack import AutoAttack


def setting_of(dataset: Any, threat_model: Any) -> tuple[str, str]:
    """From names, or from RobustBench's enums."""
    dataset, threat_model = (getattr(each, "value", each) for each in (dataset, threat_model))
    require("dataset", dataset, "cifar10", "cifar100", "imagenet")
    require("threat_model", threat_model, "Linf", "L2", "corruptions")
    if dataset == "imagenet":
        require("threat_model", threat_model, "Linf", "L2")
    return dataset, threat_model


def load_model(
    model_name: str,
    model_dir: str | Path = "./models",
    dataset: Any = "cifar10",
    threat_model: Any = "Linf",
    custom_checkpoint: str = "",
    norm: str | None = None,
) -> nn.Module:
    """Opens a zoo entry where RobustBench keeps it. It does not download one."""
    require("custom_checkpoint", custom_checkpoint, "")
    dataset, threat = setting_of(dataset, norm or threat_model)
    file = Path(model_dir, dataset, threat, f"{model_name}.pt")
    if not file.exists():
        raise _engine.InputError(f"{file} is missing; RobustBench's own load_model downloads it")
    return loading.load_model(file, zoo=model_name, norm=threat.lower())


def clean_accuracy(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    batch_size: int = 100,
    device: torch.device | str | None = None,
) -> float:
    """The share of correct images, in eval mode. A module computes where it is."""
    return AutoAttack(model, verbose=False, device=device).clean_accuracy(x, y, batch_size)
