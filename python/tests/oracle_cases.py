"""The models and datasets that oracle.py draws, each with what plain PyTorch knows of it."""

import io
import random
import tarfile
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import Normalize, ToTensor

SIDE, EACH = 8, 6
WORDNET = ["n01440764", "n02102040", "n02979186", "n03000684"]
NAMES = {
    "words": ["ant", "bee", "cod", "doe"],
    "wordnet": WORDNET,
    "numbers": [str(i) for i in range(12)],
}
FILES = ("image_folder", "folders", "list", "shards")
DOORS = ("evaluate", "drop_in", "loss", "resume", "state", "train", "built_in", "export", "program")
DOORS += ("fast", "objective", "own_attack", "given", "defense")


def one_of(*choices):
    """The first is the simplest."""
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Case:
    seed: int = 0
    door: str = one_of(*DOORS)
    earlier_door: str = one_of("none", "drop_in", "evaluate")
    body: str = one_of("linear", "batch_norm", "pooled", "layer_norm", "cached")
    wrapper: str = one_of("none", "normalize", "function", "method", "data_parallel")
    dtype: torch.dtype = one_of(torch.float32, torch.float64)
    mode: str = one_of("eval", "train", "partly_frozen")
    quirk: str = one_of(
        "none",
        "scale",
        "hook",
        "gradient_hook",
        "numpy",
        "tolist",
        "python_draw",
        "numpy_draw",
        "assigns",
    )
    outputs: int = one_of(0, 1000)
    storage: str = one_of("bytes", "floats", "arrays", "float_arrays", *FILES)
    order: str = one_of("mixed", "sorted")
    names: str = one_of(*NAMES)
    channels: int = one_of(3, 1)
    limit: int = one_of(0, 13)

    @staticmethod
    def drawn(seed):
        rng = random.Random(seed)
        own = {each.name: rng.choice(each.metadata["choices"]) for each in fields(Case)[1:]}
        return Case(seed, **own)


class Cached(nn.Module):
    """Keeps what it has computed in eval mode until its own train() is called."""

    def __init__(self, width):
        super().__init__()
        self.shift, self.cache = nn.Parameter(torch.randn(width)), None

    def train(self, mode=True):
        self.cache = None if mode else self.cache
        return super().train(mode)

    def forward(self, rows):
        if not self.training and self.cache is None:
            self.cache = self.shift.detach() / 4
        return rows + (self.shift / 4 if self.training else self.cache)


class Net(nn.Module):
    def __init__(self, case, outputs):
        super().__init__()
        width = case.channels * SIDE**2
        convolution = [nn.Conv2d(case.channels, 6, 3, padding=1)]
        bodies = {
            "linear": lambda: [nn.Flatten(), nn.Linear(width, 96)],
            "batch_norm": lambda: [*convolution, nn.BatchNorm2d(6), nn.ReLU(), nn.AvgPool2d(2)],
            "pooled": lambda: [*convolution, nn.GELU(), nn.MaxPool2d(2), nn.Dropout(0.3)],
            "layer_norm": lambda: [nn.Flatten(), nn.Linear(width, 96), nn.Tanh(), nn.LayerNorm(96)],
            "cached": lambda: [nn.Flatten(), nn.Linear(width, 96), Cached(96)],
        }
        self.body, self.head = nn.Sequential(*bodies[case.body]()), nn.Linear(96, outputs)
        self.register_buffer("calls", torch.zeros(()))
        self.quirk = "none"

    def forward(self, images):
        if self.quirk == "scale":
            images = 0.9 * images
        if self.quirk in ("python_draw", "numpy_draw"):
            images = images + 0 * (random if self.quirk == "python_draw" else np.random).random()
        if self.quirk == "assigns":
            self.calls = self.calls + 1
        features = self.body(images).flatten(1)
        if self.quirk in ("numpy", "tolist"):
            # For most images, the gradient changes its sign and the features stay as they are.
            corner = images.detach()[:, 0, 0, 0]
            values = corner.numpy() if self.quirk == "numpy" else corner.tolist()
            sign = torch.tensor([[1.0 if each < 0.35 else -1.0] for each in values]).to(features)
            features = features.detach() + sign * (features - features.detach())
        features *= 1
        return self.head(features)


def flip_half(_layer, _inputs, output):
    if output.requires_grad:
        signs = 1 - 2 * (torch.arange(output[0].numel()) % 2).view(output[0].shape)
        output.register_hook(lambda gradient: gradient * signs)


def add_quirk(net, quirk):
    net.quirk = quirk
    if quirk == "hook":
        net.body.register_forward_hook(lambda _layer, _inputs, output: 0.8 * output)
    if quirk == "gradient_hook":
        net.body.register_forward_hook(flip_half)


def images_and_labels(case):
    """Noisy copies of a pattern for each class."""
    classes = len(NAMES[case.names])
    labels = torch.arange(classes * EACH) % classes
    labels = labels.sort().values if case.order == "sorted" else labels
    looks = torch.rand(classes, case.channels, SIDE, SIDE)
    images = 0.2 + 0.2 * looks[labels] + 0.3 * torch.rand(len(labels), *looks.shape[1:])
    return (images if "float" in case.storage else (images * 255).round() / 255), labels


def fitted_model(case, images, labels):
    """The module, the network inside it, and what Temper is given."""
    net = Net(case, case.outputs or len(NAMES[case.names]))
    module = nn.Sequential(Normalize(0.45, 0.25), net) if case.wrapper == "normalize" else net
    module.to(case.dtype).eval()
    seen = []
    with (
        torch.no_grad(),
        net.head.register_forward_pre_hook(lambda _, given: seen.append(given[0])),
    ):
        module(images.to(case.dtype))
        features, classes = seen[0] - seen[0].mean(0), int(labels.max()) + 1
        centres = functional.normalize(
            torch.stack([features[labels == i].mean(0) for i in range(classes)])
        )
        net.head.weight.zero_()[:classes] = centres * 3 / features.norm(dim=1).mean()
        net.head.bias.fill_(-9)[:classes] = -net.head.weight[:classes] @ seen[0].mean(0)
    if case.mode != "eval" and case.wrapper != "function":
        module.train()
        net.body[1].train(case.mode == "train")
    given = {
        "function": lambda batch: module(batch.to(case.dtype)),
        "method": module.forward,
        "data_parallel": nn.DataParallel(module),
    }
    return module, net, given.get(case.wrapper, module)


def png(image):
    file = io.BytesIO()
    Image.fromarray((image * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy()).save(
        file, "PNG"
    )
    return file.getvalue()


def stored(case, images, labels):
    """The data as `evaluate` takes it, its keywords, and the images in the order of a Dataset."""
    names, order = NAMES[case.names], list(range(len(labels)))
    if case.storage in ("bytes", "floats"):
        return TensorDataset(images, labels), {}, order
    if "arrays" in case.storage:
        pixels = images if "float" in case.storage else (images * 255).round().byte()
        np.savez("data.npz", x=pixels.numpy(), y=labels.numpy())
        return "data.npz", {}, order
    Path("data").mkdir()
    if case.storage == "shards":
        with tarfile.open("data/shard-0.tar", "w") as shard:
            for i, label in enumerate(labels.tolist()):
                for ending, content in (("png", png(images[i])), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{i:03}.{ending}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
        return "data", {}, order
    paths = [Path(names[label], f"{i:03}.png") for i, label in enumerate(labels.tolist())]
    for path, image in zip(paths, images, strict=True):
        ("data" / path).parent.mkdir(exist_ok=True)
        ("data" / path).write_bytes(png(image))
    if case.storage == "list":
        rows = [f"{path},{label}" for path, label in zip(paths, labels.tolist(), strict=True)]
        Path("list.csv").write_text("\n".join(["filename,label", *rows]))
        return "data", {"settings": {"data.list": "list.csv"}}, order
    if case.storage == "folders":
        return "data", {}, order
    dataset = ImageFolder("data", ToTensor(), loader=lambda path: Image.open(path).copy())
    if case.names == "numbers":
        dataset.target_transform = lambda place: int(dataset.classes[place])
    return dataset, {}, [int(Path(path).stem) for path, _ in dataset.samples]
