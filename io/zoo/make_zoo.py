"""Write zoo.json and imagenet.json from a checkout of RobustBench, which must be importable.

Usage: make_zoo.py CHECKOUT. It builds each ResNet without weights, and reads off its sizes and
its normalisation. The published figures are those in the checkout's model_info.
"""

import json
import re
import sys
from pathlib import Path
from textwrap import wrap
from typing import Any

import torch
from robustbench.model_zoo import model_dicts
from robustbench.model_zoo.architectures import dm_wide_resnet, resnet, wide_resnet
from robustbench.model_zoo.enums import BenchmarkDataset, ThreatModel
from torchvision.models import ResNet

# By a part of the name: entries whose classes the Python package builds, and what the others need.
IN_PYTHON = "XCiT|ResNeXt|Huang2021Exploring|WRN-A4|Peng2023Robust|ConvNeXt|ViT|Swin"
NEEDS = {
    "MeanSparse": "a gate with stored statistics, which hides gradients",
    "Bai202": "two networks from several files, and their mixer",
    "CARD_Deck": "an ensemble of pruned networks from several files",
    "Diffenderfer": "pruned or binary layers",
    "Chen2020Adversarial": "an ensemble from three files",
    "Pang2020Boosting": "a normalised last layer",
    "Kang2021Stable": "SODEF's differential equation",
    "Dai2021Parameterizing": "the activation PSSiLU",
    "ResNest": "ResNeSt's split attention",
}


def architecture(model: Any) -> str | None:
    if isinstance(inner := getattr(model, "model", model), ResNet):
        last = getattr(inner.layer1[0], "conv3", None)
        wide = "-wide" if last and last.out_channels == 2 * last.in_channels else ""
        return f"torchvision{wide}-resnet-{50 if last else 18}"
    if isinstance(model, wide_resnet.WideResNet) and "Boosting" not in type(model).__name__:
        assert model.fc.bias is not None
        return f"wrn-{6 * len(model.block1.layer) + 4}-{model.fc.in_features // 64}"
    if isinstance(model, dm_wide_resnet.DMWideResNet | dm_wide_resnet.DMPreActResNet):
        assert type(model.relu).__name__ in ("Swish", "SiLU") and model.padding == 0
        if hasattr(model, "layer_0"):
            return f"dm-preact-resnet-{18 if len(model.layer_0) == 2 else 34}"
        return f"dm-wrn-{6 * len(model.layer[0].block) + 4}-{model.logits.in_features // 64}"
    if not isinstance(model, resnet.ResNet | resnet.PreActResNet):
        return None
    block = model.layer1[0]
    blocks = sum(len(getattr(model, f"layer{i}")) for i in (1, 2, 3, 4))
    depth = blocks * (3 if hasattr(block, "conv3") else 2) + 2
    if isinstance(model, resnet.ResNet):
        return f"resnet-{depth}"
    raw = "" if getattr(block, "out_shortcut", True) else "-raw"
    return f"preact-resnet{raw}{'' if model.bn_before_fc else '-nobn'}-{depth}"


def normalisation(model: Any) -> list[Any]:
    """The mean, the deviation, and whether each image is standardised by its own."""
    model = getattr(model, "normalize", model) if isinstance(model, torch.nn.Sequential) else model
    if "Hendrycks2019Using" in type(model).__name__:
        return [[0.5], [0.5], False]
    for names in (("mu", "sigma"), ("mean", "std")):
        if hasattr(model, names[0]):
            values = [getattr(model, name).flatten().float().numpy() for name in names]
            return [*([float(str(value)) for value in row] for row in values), False]
    return [[], [], "Ding2020MMA" in type(model).__name__]


def unusual_eps(published: dict[str, Any]) -> list[float]:
    """Some entries state theirs only in a footnote."""
    stated = re.search(r"= ([\d.]+) .* instead of 8/255", (published.get("footnote") or ""))
    eps = stated[1] if stated else published.get("eps", "8/255")
    return [] if eps in ("8/255", "0.5") else [float(eps)]


def build(make: Any) -> Any:
    """Only convolutions go without memory, so that the constants can be read."""
    plain = torch.nn.Conv2d.__init__
    torch.nn.Conv2d.__init__ = lambda *given, **named: plain(*given, **named, device="meta")
    try:
        return make()
    except (AssertionError, RuntimeError, NotImplementedError):  # ensembles and transformers
        return None
    finally:
        torch.nn.Conv2d.__init__ = plain


def row_of(
    dataset: str, threat: str, name: str, entry: dict[str, Any], known: list[Any]
) -> list[Any]:
    """`known` gathers the normalisations."""
    in_python = re.search(IN_PYTHON, name)
    standard = name == "Standard_R50"  # its entry would download torchvision's weights
    model = (
        None
        if in_python
        else build(
            model_dicts_of(dataset, threat)["Salman2020Do_R50"]["model"]
            if standard
            else entry["model"]
        )
    )
    arch = "robustbench" if in_python else architecture(model)
    assert arch, name
    if (its_own := normalisation(model)) not in known:
        known.append(its_own)
    published = json.loads(
        Path(sys.argv[1], "model_info", dataset, threat, f"{name}.json").read_text()
    )
    robust = None if threat == "corruptions" else float(published["autoattack_acc"])
    pick = "last" if name.startswith(("Kireev2021", "Andriushchenko2020")) else ""
    row = [name, 1000 if dataset == "imagenet" else int(dataset[5:]), threat.lower(), arch]
    row += [known.index(its_own), pick, float(published["clean_acc"]), robust]
    if dataset == "imagenet":
        return [*row, 4 / 255, entry.get("preprocessing", "BicubicRes224Crop224")]
    return row + (unusual_eps(published) if robust is not None else [])


def model_dicts_of(dataset: str, threat: str) -> dict[str, Any]:
    return model_dicts[BenchmarkDataset(dataset)][ThreatModel(threat)]


def write_table(name: str, parts: dict[str, str]) -> None:
    parts = {"source": '"RobustBench (Croce et al., 2021; MIT licence), by make_zoo.py"'} | parts
    text = ",\n".join(f'"{key}": {value}' for key, value in parts.items())
    Path(__file__).with_name(name).write_text(f"{{{text}}}\n")


def write_zoo() -> None:
    normalisations: list[Any] = []
    rows = []
    remaining: dict[str, str] = {}
    for dataset, threats in model_dicts.items():
        for threat, entries in threats.items():
            for name, entry in entries.items():
                need = next((NEEDS[part] for part in NEEDS if part in name), None)
                if dataset.value == "imagenet" and threat.value == "corruptions":
                    need = "ImageNet-C"
                if need:
                    remaining.setdefault(name, need)
                else:
                    rows.append(row_of(dataset.value, threat.value, name, entry, normalisations))
    for row in rows:
        remaining.pop(row[0], None)
    tables = {"normalisations": normalisations, "models": rows}
    parts = {key: "[\n" + ",\n".join(map(json.dumps, table)) + "]" for key, table in tables.items()}
    write_table("zoo.json", parts | {"remaining": json.dumps(remaining, indent=0)})


def write_imagenet() -> None:
    helpers = Path(sys.argv[1], "robustbench/helper_files")
    labels = json.loads((helpers / "imagenet_class_to_id_map.json").read_text())
    assert list(labels.values()) == list(range(1000)) and list(labels) == sorted(labels)
    lines = (helpers / "imagenet_test_image_ids.txt").read_text().split()
    columns = {
        "classes": list(labels),
        "labels": [labels[line[:9]] for line in lines],
        "numbers": [int(line[-13:-5]) for line in lines],
    }
    write_table(
        "imagenet.json",
        {key: "\n".join(wrap(json.dumps(each), 200)) for key, each in columns.items()},
    )


if __name__ == "__main__":
    write_zoo()
    write_imagenet()
