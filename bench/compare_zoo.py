"""Give zoo entries random weights, and compare Temper's logits with those of RobustBench's loader.

It covers the ImageNet entries, and those that RobustBench's own classes compute. It needs the
package robustbench, so run it as python/run bench/compare_zoo.py [PART OF A NAME].
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

import temper
import torch
from torch import nn

DATASETS = {10: "cifar10", 100: "cifar100", 1000: "imagenet"}


def by_robustbench(name: str, dataset: str, threat: str, folder: Path) -> tuple[nn.Module, Path]:
    """The model as its loader gives it from a file of random weights, and that file."""
    for absent in ("autoattack", "autoattack.state"):  # its package imports them, for other uses
        sys.modules.setdefault(absent, MagicMock())
    import robustbench  # noqa: PLC0415
    import timm  # noqa: PLC0415
    from robustbench.model_zoo import enums, model_dicts  # noqa: PLC0415

    file = folder / dataset / threat / f"{name}.pt"
    file.parent.mkdir(parents=True)
    in_timm = f"{name.lower().replace('-', '_')}_{dataset}_{threat.lower()}"
    entry = model_dicts[enums.BenchmarkDataset(dataset)][enums.ThreatModel(threat)][name]
    model = timm.create_model(in_timm) if timm.is_model(in_timm) else entry["model"]()
    network = model.model if isinstance(model, nn.Sequential) else model
    with torch.no_grad():
        for parameter in network.parameters():  # so that no branch is scaled to nothing
            parameter += 0.1 * torch.rand_like(parameter) * (parameter.dim() == 1)
    torch.save(network.state_dict(), file)
    if timm.is_model(in_timm):  # its loader would download the file first
        return model.eval(), file
    with patch("robustbench.utils.download_gdrive_new", side_effect=FileNotFoundError):
        return robustbench.load_model(name, folder, dataset, threat), file


def row_for(name: str, classes: int, threat: str) -> tuple[str, bool]:
    side = 224 if classes == 1000 else 32
    images = torch.rand(2, 3, side, side)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        theirs, file = by_robustbench(
            name, DATASETS[classes], threat.replace("linf", "Linf"), Path(folder)
        )
        ours = temper.load_model(file, zoo=name, size=(3, side, side))
        wanted = theirs(images)
        error = float((ours(images) - wanted).norm() / wanted.norm())
    return f"| {name} | {DATASETS[classes]} | {error:.1e} |", error < 1e-4


def main() -> None:
    table: dict[str, Any] = json.loads((Path(__file__).parents[1] / "io/zoo/zoo.json").read_text())
    print("| entry | dataset | relative error |\n|---|---|---|")
    agreed = []
    for name, classes, threat, arch, *_ in table["models"]:
        # Standard_R50 is torchvision's download, and has no file.
        if (classes < 1000 and arch != "robustbench") or name == "Standard_R50":
            continue
        if "".join(sys.argv[1:]) in name:
            row, agrees = row_for(name, classes, threat)
            print(row, flush=True)
            agreed.append(agrees)
    sys.exit(not agreed or not all(agreed))


if __name__ == "__main__":
    main()
