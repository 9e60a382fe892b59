"""The built-in architectures as ordinary modules, which `load_model` returns.

Each takes its sizes from the weights that it is given, by their keys.
"""

from collections.abc import Callable, Sequence
from itertools import count, takewhile

import torch
from torch import Tensor, nn
from torch.nn import functional


class Normalize(nn.Module):
    """(images - mean) / std, by channel."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], persistent: bool = True
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Standardize(nn.Module):
    """Gives each image a mean of 0 and a deviation of 1."""

    def forward(self, images: Tensor) -> Tensor:
        variance = images.var((1, 2, 3), keepdim=True).clamp_min(1 / images[0].numel())
        return (images - images.mean((1, 2, 3), keepdim=True)) / variance.sqrt()


class EndPaddedConv2d(nn.Conv2d):
    """A 3×3 convolution of stride 2 that pads an even side at its end only, as TensorFlow does."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(functional.pad(maps, (maps.size(3) % 2, 1, maps.size(2) % 2, 1)))


class Shapes:
    """Makes the layers for the weights below one key."""

    def __init__(self, weights: dict[str, Tensor], prefix: str = "") -> None:
        self.weights, self.prefix = weights, prefix

    def __truediv__(self, name: str | int) -> "Shapes":
        return Shapes(self.weights, f"{self.prefix}{name}.")

    def has(self, name: str | int) -> bool:
        return any(key.startswith(f"{self.prefix}{name}.") for key in self.weights)

    def numbered(self, stem: str = "", first: int = 0) -> list[str]:
        return list(takewhile(self.has, (f"{stem}{number}" for number in count(first))))

    def layer(self, name: str | int, stride: int = 1, pads_end: bool = False) -> nn.Module:
        shape = self.weights[f"{self.prefix}{name}.weight"].shape
        if len(shape) == 1:
            return nn.BatchNorm2d(shape[0])
        if len(shape) == 2:
            return nn.Linear(shape[1], shape[0])
        if pads_end and stride > 1 and shape[2] == 3:
            return EndPaddedConv2d(shape[1], shape[0], 3, stride, bias=False)
        bias = f"{self.prefix}{name}.bias" in self.weights
        return nn.Conv2d(shape[1], shape[0], shape[2], stride, shape[2] // 2, bias=bias)

    def stage(self, block: "Callable[[Shapes, int], nn.Module]", halves: bool) -> nn.Sequential:
        strides = [(name, 2 if halves and name == "0" else 1) for name in self.numbered()]
        return nn.Sequential(*(block(self / name, stride) for name, stride in strides))


def chain(**layers: nn.Module) -> nn.Sequential:
    whole = nn.Sequential()
    for name, layer in layers.items():
        whole.add_module(name, layer)
    return whole


class Block(nn.Module):
    """A residual block with two or three convolutions, each of which has a BatchNorm."""

    def __init__(self, shapes: Shapes, stride: int) -> None:
        super().__init__()
        self.depth = len(shapes.numbered("conv", 1))
        for number in range(1, self.depth + 1):
            own = stride if number == self.depth - 1 else 1
            self.add_module(f"conv{number}", shapes.layer(f"conv{number}", own))
            self.add_module(f"bn{number}", shapes.layer(f"bn{number}"))
        self.relu, self.stride = nn.ReLU(), stride
        self.shortcut_name = next(
            filter(shapes.has, ("downsample", "shortcut", "convShortcut")), ""
        )
        if self.shortcut_name == "convShortcut":
            self.convShortcut = shapes.layer("convShortcut", stride)
        elif self.shortcut_name:
            inner = shapes / self.shortcut_name
            layers = [inner.layer(name, stride) for name in inner.numbered()]
            self.add_module(self.shortcut_name, nn.Sequential(*layers))

    def run(self, name: str, maps: Tensor) -> Tensor:
        return self.get_submodule(name)(maps)


class PostActBlock(Block):
    def forward(self, given: Tensor) -> Tensor:
        maps = given
        for number in range(1, self.depth + 1):
            maps = self.run(f"conv{number}", maps if number == 1 else self.relu(maps))
            maps = self.run(f"bn{number}", maps)
        if self.shortcut_name:
            given = self.run(self.shortcut_name, given)
        elif more := maps.size(1) - given.size(1):
            given = functional.avg_pool2d(given, 1, self.stride)
            given = functional.pad(given, (0, 0, 0, 0, more // 2, more - more // 2))
        return self.relu(maps + given)


class PreActBlock(Block):
    raw_shortcut = False

    def forward(self, given: Tensor) -> Tensor:
        activated = self.relu(self.run("bn1", given))
        maps = self.run("conv1", activated)
        for number in range(2, self.depth + 1):
            maps = self.run(f"conv{number}", self.relu(self.run(f"bn{number}", maps)))
        if self.shortcut_name:
            given = self.run(self.shortcut_name, given if self.raw_shortcut else activated)
        return maps + given


class RawPreActBlock(PreActBlock):
    raw_shortcut = True


class SwishBlock(nn.Module):
    def __init__(self, shapes: Shapes, stride: int) -> None:
        super().__init__()
        self.wide = shapes.has("conv_0")
        self.names = ("conv_0", "conv_1") if self.wide else ("conv_2d_1", "conv_2d_2")
        self.batchnorm_0, self.batchnorm_1 = (shapes.layer(f"batchnorm_{i}") for i in range(2))
        for name, own in zip(self.names, (stride, 1), strict=True):
            self.add_module(name, shapes.layer(name, own, pads_end=True))
        self.shortcut = shapes.layer("shortcut", stride, True) if shapes.has("shortcut") else None
        self.swish = nn.SiLU()

    def forward(self, given: Tensor) -> Tensor:
        first, second = map(self.get_submodule, self.names)
        activated = self.swish(self.batchnorm_0(given))
        maps = second(self.swish(self.batchnorm_1(first(activated))))
        if self.shortcut is None:
            return maps + given
        return maps + self.shortcut(activated if self.wide else given)


class DenseLayer(nn.Sequential):
    def __init__(self, layers: dict[str, nn.Module], new_first: bool) -> None:
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.new_first = new_first

    def forward(self, given: Tensor) -> Tensor:
        new = super().forward(given)
        return torch.cat([new, given] if self.new_first else [given, new], 1)


Layers = dict[str, nn.Module]


def _named(shapes: Shapes, *names: str) -> Layers:
    return {name: shapes.layer(name) for name in names if shapes.has(name)}


def _head(shapes: Shapes) -> Layers:
    pooling: Layers = {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()}
    return pooling | _named(shapes, "fc", "linear", "logits", "classifier")


def _stages(shapes: Shapes, names: list[str], block: Callable[[Shapes, int], nn.Module]) -> Layers:
    return {name: (shapes / name).stage(block, name != names[0]) for name in names}


def _resnet(shapes: Shapes, family: str) -> Layers:
    is_large = family.startswith("torchvision")
    layers = {"conv1": shapes.layer("conv1", 2 if is_large else 1)} | _named(shapes, "bn1")
    layers["relu"] = nn.ReLU()
    if is_large or family.endswith("pool"):
        layers["maxpool"] = nn.MaxPool2d(3, 2, 1)
    return layers | _stages(shapes, shapes.numbered("layer", 1), PostActBlock) | _head(shapes)


def _preact_resnet(shapes: Shapes, family: str) -> Layers:
    block = RawPreActBlock if "raw" in family else PreActBlock
    layers = _named(shapes, "conv1") | _stages(shapes, shapes.numbered("layer", 1), block)
    for name in shapes.numbered("block", 1):
        layers[name] = chain(layer=(shapes / name / "layer").stage(block, name != "block1"))
    if norm := _named(shapes, "bn", "bn1"):
        layers |= norm | {"relu": nn.ReLU()}
    return layers | _head(shapes)


def _swish_network(shapes: Shapes, _family: str) -> Layers:
    layers = _named(shapes, "init_conv", "conv_2d") | _stages(
        shapes, shapes.numbered("layer_"), SwishBlock
    )
    if groups := (shapes / "layer").numbered():
        stages = [
            (shapes / "layer" / each / "block").stage(SwishBlock, each != "0") for each in groups
        ]
        layers["layer"] = nn.Sequential(*(chain(block=stage) for stage in stages))
    return layers | _named(shapes, "batchnorm") | {"swish": nn.SiLU()} | _head(shapes)


def _densenet(shapes: Shapes, family: str) -> Layers:
    is_large = family.startswith("torchvision")
    inner, norm = (shapes / "features", "norm") if is_large else (shapes, "bn")

    def unit(own: Shapes, number: str = "") -> Layers:
        activation: Layers = {f"relu{number}": nn.ReLU()}
        return _named(own, norm + number) | activation | _named(own, f"conv{number}")

    layers = _named(inner, "conv1")
    if is_large:
        layers = {"conv0": inner.layer("conv0", 2), "norm0": inner.layer("norm0")}
        layers |= {"relu0": nn.ReLU(), "pool0": nn.MaxPool2d(3, 2, 1)}
    for name in inner.numbered("denseblock" if is_large else "dense", 1):
        block = inner / name
        parts = block.numbered("denselayer", 1) if is_large else block.numbered()
        layers[name] = chain(
            **{
                part: DenseLayer(unit(block / part, "1") | unit(block / part, "2"), not is_large)
                for part in parts
            }
        )
        if inner.has(transition := ("transition" if is_large else "trans") + name[-1]):
            layers[transition] = chain(**unit(inner / transition), pool=nn.AvgPool2d(2))
    layers |= _named(inner, "norm5", "bn")
    return (
        ({"features": chain(**layers)} if is_large else layers)
        | {"relu": nn.ReLU()}
        | _head(shapes)
    )


def _vgg(shapes: Shapes, family: str) -> Layers:
    inner = shapes / "features"
    features: list[nn.Module] = []
    while inner.has(len(features)):
        for _ in range(1 if "nobn" in family else 2):
            features.append(inner.layer(len(features)))
        features.append(nn.ReLU())
        # The keys count the poolings too.
        if not inner.has(len(features)):
            features.append(nn.MaxPool2d(2, 2))
    head = shapes / "classifier"
    if not head.has(0):
        return {"features": nn.Sequential(*features)} | _head(shapes)
    side = round((shapes.weights["classifier.0.weight"].size(1) / 512) ** 0.5)
    hidden = [each for key in (0, 3) for each in (head.layer(key), nn.ReLU(), nn.Identity())]
    return {
        "features": nn.Sequential(*features),
        "avgpool": nn.AdaptiveAvgPool2d(side),
        "flatten": nn.Flatten(),
        "classifier": nn.Sequential(*hidden, head.layer(6)),
    }


def _small_cnn(shapes: Shapes, _family: str) -> Layers:
    layers: Layers = {}
    for number in "12":
        layers |= _named(shapes, f"conv{number}", f"bn{number}")
        layers |= {f"relu{number}": nn.ReLU(), f"pool{number}": nn.MaxPool2d(2, ceil_mode=True)}
    layers |= {"flatten": nn.Flatten(), "fc1": shapes.layer("fc1"), "relu3": nn.ReLU()}
    return layers | _named(shapes, "fc2")


def _lenet(shapes: Shapes, family: str) -> Layers:
    layers: Layers = {}
    for number in "12":
        outputs, inputs, size, _ = shapes.weights[f"conv{number}.weight"].shape
        layers[f"conv{number}"] = nn.Conv2d(inputs, outputs, size, 1, 2 * (family == "madry-cnn"))
        layers |= {f"relu{number}": nn.ReLU(), f"pool{number}": nn.MaxPool2d(2)}
    layers |= {"flatten": nn.Flatten(), "fc1": shapes.layer("fc1"), "relu3": nn.ReLU()}
    return layers | _named(shapes, "fc2")


def _trades_cnn(shapes: Shapes, _family: str) -> Layers:
    layers: Layers = {}
    for number in range(1, 5):
        outputs, inputs, size, _ = shapes.weights[f"feature_extractor.conv{number}.weight"].shape
        layers |= {f"conv{number}": nn.Conv2d(inputs, outputs, size), f"relu{number}": nn.ReLU()}
        if number % 2 == 0:
            layers[f"maxpool{number // 2}"] = nn.MaxPool2d(2)
    fc1, fc2, fc3 = (shapes.layer(f"classifier.fc{number}") for number in "123")
    head = chain(fc1=fc1, relu1=nn.ReLU(), drop=nn.Dropout(), fc2=fc2, relu2=nn.ReLU(), fc3=fc3)
    return {"feature_extractor": chain(**layers), "flatten": nn.Flatten(), "classifier": head}


def _wong_cnn(shapes: Shapes, _family: str) -> Layers:
    channels = shapes.weights["0.weight"].size(1)
    layers = [nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    layers += [nn.Flatten(), shapes.layer(5), nn.ReLU(), shapes.layer(7)]
    return {str(place): layer for place, layer in enumerate(layers)}


_BUILDERS = {
    _resnet: "resnet torchvision-resnet torchvision-wide-resnet cifar-resnet "
    "cifar-resnet-pool padded-resnet",
    _preact_resnet: "preact-resnet preact-resnet-raw preact-resnet-nobn preact-resnet-raw-nobn wrn",
    _swish_network: "dm-wrn dm-preact-resnet",
    _densenet: "densenet torchvision-densenet",
    _vgg: "vgg vgg-nobn",
    _small_cnn: "small-cnn",
    _lenet: "lenet madry-cnn",
    _trades_cnn: "trades-cnn",
    _wong_cnn: "wong-cnn",
}
FAMILIES = {name: builder for builder, names in _BUILDERS.items() for name in names.split()}


def build(family: str, weights: dict[str, Tensor], normaliser: nn.Module) -> nn.Module:
    """The layers in the order in which they run, with copies of the weights."""
    with torch.device("meta"):
        module = chain(normaliser=normaliser, **FAMILIES[family](Shapes(weights), family))
    layout = torch.contiguous_format
    copies = {key: tensor.detach().clone(memory_format=layout) for key, tensor in weights.items()}
    module.load_state_dict(copies, assign=True)
    return module
