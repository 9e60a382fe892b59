"""What the engine calls for networks that timm, transformers and RobustBench define."""

import importlib.util
import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from temper import _engine
from temper._live import Live, state_digest
from temper._transformers import classifier_from_transformers
from temper.architectures import Normalize

DATASETS = {10: "cifar10", 100: "cifar100", 1000: "imagenet"}
THREATS = {"linf": "Linf", "l2": "L2", "corruptions": "corruptions"}
# Files may leave these out, and the class's own then stand.
CONSTANTS = re.compile(r"(normalize\.)?(mean|std|mu|sigma)")


def _package(name: str, user: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.split(".", maxsplit=1)[0]
        raise _engine.InputError(f"{user} needs pip install {package}: {error}") from error


@contextmanager
def robustbench_zoo(user: str) -> Iterator[Any]:
    """Without the rest of its package, which imports an autoattack that pip does not bring."""
    spec = None if "robustbench" in sys.modules else importlib.util.find_spec("robustbench")
    if spec:
        sys.modules["robustbench"] = importlib.util.module_from_spec(spec)
    try:
        yield _package("robustbench.model_zoo", user)
    finally:
        if spec:
            del sys.modules["robustbench"]


def _placed(module: nn.Module, images: Tensor) -> Live:
    module.to(images.device, images.dtype).eval()
    return Live(lambda: module)


def _is_of_transformers(name: str) -> bool:
    try:
        file = importlib.import_module("huggingface_hub").hf_hub_download(name, "config.json")
        config = json.loads(Path(file).read_text(encoding="utf-8"))
    except Exception:  # timm then names the cause
        return False
    return "architectures" in config and "architecture" not in config


def from_hub(name: str, images: Tensor) -> tuple[Live, str, int, dict[str, str], str, list[str]]:
    """The model, with its architecture, class count, preprocessing, hash and class names."""
    if _is_of_transformers(name):
        module, arch, preprocessing, names = classifier_from_transformers(
            _package("transformers", f"hf:{name}"), name
        )
        return _placed(module, images), arch, len(names), preprocessing, state_digest(module), names
    timm = _package("timm", f"hf:{name}")
    try:
        network = timm.create_model(f"hf-hub:{name}", pretrained=True)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line}"
        raise _engine.InputError(
            f"hf:{name} is not a model that timm can fetch: {cause}"
        ) from error
    config = timm.data.resolve_model_data_config(network)
    channels, *crop = config["input_size"]
    if network.num_classes < 2 or channels != 3 or config["crop_mode"] not in ("center", "squash"):
        raise _engine.InputError(
            f"hf:{name} has {network.num_classes} classes, {channels} channels and the crop mode "
            f"'{config['crop_mode']}', but must classify RGB images, "
            "cropped by 'center' or 'squash'"
        )
    resize = [math.floor(side / config["crop_pct"]) for side in crop]
    if config["crop_mode"] == "center":
        if crop[0] != crop[1]:
            raise _engine.InputError(f"hf:{name} takes images that are not square")
        resize.pop()
    preprocessing = {
        "resize": ",".join(map(str, resize)),
        "center_crop": ",".join(map(str, crop)),
        "interpolation": config["interpolation"],
    }
    module = nn.Sequential(Normalize(config["mean"], config["std"]), network)
    arch, digest = network.pretrained_cfg["architecture"], state_digest(module)
    names = [str(each) for each in network.pretrained_cfg.get("label_names") or ()]
    if len(names) != network.num_classes:
        names = []
    return _placed(module, images), arch, network.num_classes, preprocessing, digest, names


def build_entry(name: str, classes: int, threat: str) -> nn.Module:
    """RobustBench's network, without weights."""
    with robustbench_zoo(f"RobustBench's {name}") as zoo:
        timm = _package("timm", f"RobustBench's {name}")
        # Its table would download an XCiT's weights.
        in_timm = f"{name.lower().replace('-', '_')}_{DATASETS[classes]}_{threat}"
        if timm.is_model(in_timm):
            return timm.create_model(in_timm, num_classes=classes)
        entries = zoo.model_dicts[zoo.enums.BenchmarkDataset(DATASETS[classes])]
        return entries[zoo.enums.ThreatModel(THREATS[threat])][name]["model"]()


def _bare(key: str) -> str:
    return re.sub(r"^((module|model)\.)+", "", key)


def _load_strictly(module: nn.Module, weights: dict[str, Tensor]) -> None:
    given = {_bare(key): tensor for key, tensor in weights.items()}
    network = getattr(module, "model", module)
    if type(network).__module__ in ("timm.models.swin_transformer", "timm.models.xcit"):
        # These were saved under the keys of an earlier timm.
        constants = {key: given.pop(key) for key in list(given) if CONSTANTS.fullmatch(key)}
        update = importlib.import_module(type(network).__module__).checkpoint_filter_fn
        given = update(given, network) | constants
    own = module.state_dict()
    keys = {_bare(key): key for key in own}
    kept = {
        key: own[key]
        for key in own
        if CONSTANTS.fullmatch(_bare(key)) or key.endswith("num_batches_tracked")
    }
    module.load_state_dict(kept | {keys.get(key, key): tensor for key, tensor in given.items()})


def from_zoo(
    name: str, settings: list[tuple[int, str]], weights: dict[str, Tensor], images: Tensor
) -> tuple[Live, int]:
    """The model, and which of the name's classes and threats its weights are for."""
    outputs = {len(tensor) for tensor in weights.values() if tensor.dim() == 2}
    fitting = [place for place, (classes, _) in enumerate(settings) if classes in outputs]
    if len(fitting) != 1:
        counts = " or ".join(str(classes) for classes, _ in settings)
        raise _engine.InputError(f"the file has no last layer of {counts} classes, as {name} has")
    with torch.random.fork_rng(devices=[]):
        module = build_entry(name, *settings[fitting[0]])
    try:
        _load_strictly(module, weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise _engine.InputError(f"the file is not RobustBench's {name}: {cause}") from error
    return _placed(module, images), fitting[0]
