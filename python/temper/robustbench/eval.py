"""RobustBench's `benchmark`."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from temper import _engine
from temper._calls import require
from temper.evaluation import evaluate
from temper.robustbench.utils import setting_of


def benchmark(
    model: nn.Module,
    n_examples: int = 10000,
    dataset: Any = "cifar10",
    threat_model: Any = "Linf",
    to_disk: bool = False,
    model_name: str | None = None,
    data_dir: str | Path = "./data",
    corruptions_data_dir: str | None = None,
    device: torch.device | str | None = None,
    batch_size: int = 32,
    eps: float | None = None,
    log_path: str | None = None,
    preprocessing: Any = None,
    aa_state_path: Path | None = None,
) -> tuple[float, float]:
    """Clean and robust accuracy on the first test images in `data_dir`, as fractions."""
    require("to_disk", to_disk, False)
    require("aa_state_path", aa_state_path, None)
    dataset, threat = setting_of(dataset, threat_model)
    if eps is None and threat != "corruptions":
        raise _engine.InputError("eps is required, as in RobustBench")
    if device is not None:
        model = model.to(device)
    flags: dict[str, Any] = {"limit": n_examples, "batch_size": batch_size}
    if dataset == "imagenet":
        data = str(Path(data_dir, "val"))
        named = preprocessing or (model_name and _engine.zoo_preprocessing(model_name))
        if not named or not isinstance(named, str):
            raise _engine.InputError("ImageNet needs a preprocessing's name, or a zoo's model_name")
        flags["settings"] = {"data.preprocess": named, "data.list": "robustbench"}
    else:
        require("preprocessing", preprocessing, None)
        data = _engine.obtain_dataset(dataset, str(data_dir))
    with tempfile.TemporaryDirectory() as output:
        if threat == "corruptions":
            folder = Path(corruptions_data_dir or data_dir, f"CIFAR-{dataset[5:]}-C")
            report = evaluate(model, corruptions=folder, output=f"{output}/corrupted", **flags)
            clean = evaluate(
                model, data, eps=0, attack="square", output=output, **flags
            ).clean_accuracy
        else:
            report = evaluate(model, data, eps=eps, norm=threat.lower(), output=output, **flags)
            clean = report.clean_accuracy
    robust = report.robust_accuracy
    lines = f"Clean accuracy: {clean:.2%}\nrobust accuracy: {robust:.2%}"
    print(lines)
    if log_path:
        with open(log_path, "a", encoding="utf-8") as log:
            print(report, lines, sep="\n", file=log)
    return clean, robust
