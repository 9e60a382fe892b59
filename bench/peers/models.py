"""Temper's architectures in plain PyTorch, under the same key names."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pad, relu, silu


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


def stage(block: type[nn.Module], inputs: int, outputs: int, count: int, stride: int) -> nn.Module:
    rest = [block(outputs, outputs, 1) for _ in range(count - 1)]
    return nn.Sequential(block(inputs, outputs, stride), *rest)


class PreActBlock(nn.Module):
    shortcut_key = "shortcut"

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = conv(inputs, outputs, 3, stride)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = conv(outputs, outputs, 3)
        self.projects = stride != 1 or inputs != outputs
        if self.projects:
            self.add_module(self.shortcut_key, self.projection(conv(inputs, outputs, 1, stride)))

    def projection(self, layer: nn.Module) -> nn.Module:
        return nn.Sequential(layer)

    def forward(self, x: Tensor) -> Tensor:
        activated = relu(self.bn1(x))
        skip = getattr(self, self.shortcut_key)(activated) if self.projects else x
        return self.conv2(relu(self.bn2(self.conv1(activated)))) + skip


class WideBlock(PreActBlock):
    shortcut_key = "convShortcut"

    def projection(self, layer: nn.Module) -> nn.Module:
        return layer


class PreActResNet18(nn.Module):
    def __init__(self, classes: int = 10, width: int = 64) -> None:
        super().__init__()
        self.conv1 = conv(3, width, 3)
        self.layer1 = stage(PreActBlock, width, width, 2, 1)
        self.layer2 = stage(PreActBlock, width, 2 * width, 2, 2)
        self.layer3 = stage(PreActBlock, 2 * width, 4 * width, 2, 2)
        self.layer4 = stage(PreActBlock, 4 * width, 8 * width, 2, 2)
        self.bn = nn.BatchNorm2d(8 * width)
        self.linear = nn.Linear(8 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer4(self.layer3(self.layer2(self.layer1(self.conv1(x)))))
        return self.linear(relu(self.bn(x)).mean((2, 3)))


class WideResNet(nn.Module):
    def __init__(self, depth: int, widen: int, classes: int = 10) -> None:
        super().__init__()
        count = (depth - 4) // 6
        self.conv1 = conv(3, 16, 3)
        self.block1 = nn.ModuleDict({"layer": stage(WideBlock, 16, 16 * widen, count, 1)})
        self.block2 = nn.ModuleDict({"layer": stage(WideBlock, 16 * widen, 32 * widen, count, 2)})
        self.block3 = nn.ModuleDict({"layer": stage(WideBlock, 32 * widen, 64 * widen, count, 2)})
        self.bn1 = nn.BatchNorm2d(64 * widen)
        self.fc = nn.Linear(64 * widen, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        for group in (self.block1, self.block2, self.block3):
            x = group["layer"](x)
        return self.fc(relu(self.bn1(x)).mean((2, 3)))


class SwishBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.batchnorm_0 = nn.BatchNorm2d(inputs)
        self.conv_0 = nn.Conv2d(inputs, outputs, 3, stride, padding=2 - stride, bias=False)
        self.batchnorm_1 = nn.BatchNorm2d(outputs)
        self.conv_1 = conv(outputs, outputs, 3)
        self.shortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = silu(self.batchnorm_0(x))
        padded = activated if self.conv_0.stride[0] == 1 else pad(activated, (0, 1, 0, 1))
        skip = self.shortcut(activated) if self.shortcut else x
        return self.conv_1(silu(self.batchnorm_1(self.conv_0(padded)))) + skip


class SwishWideResNet(nn.Module):
    def __init__(self, depth: int, widen: int, classes: int = 10) -> None:
        super().__init__()
        widths = [16, 16 * widen, 32 * widen, 64 * widen]
        self.init_conv = conv(3, 16, 3)
        self.layer = nn.ModuleList(
            nn.ModuleDict(
                {"block": stage(SwishBlock, widths[i], widths[i + 1], depth // 6, stride)}
            )
            for i, stride in enumerate((1, 2, 2))
        )
        self.batchnorm = nn.BatchNorm2d(widths[3])
        self.logits = nn.Linear(widths[3], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.init_conv(x)
        for group in self.layer:
            x = group["block"](x)
        return self.logits(silu(self.batchnorm(x)).mean((2, 3)))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = conv(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = conv(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride != 1 or inputs != outputs:
            self.shortcut.extend([conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self, classes: int = 10, width: int = 64) -> None:
        super().__init__()
        self.conv1 = conv(3, width, 3)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = stage(BasicBlock, width, width, 2, 1)
        self.layer2 = stage(BasicBlock, width, 2 * width, 2, 2)
        self.layer3 = stage(BasicBlock, 2 * width, 4 * width, 2, 2)
        self.layer4 = stage(BasicBlock, 4 * width, 8 * width, 2, 2)
        self.linear = nn.Linear(8 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(x)))
        return self.linear(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class SmallCnn(nn.Module):
    def __init__(self, size: int, classes: int = 10, width: int = 16) -> None:
        super().__init__()
        self.conv1 = conv(3, width, 3)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = conv(width, 2 * width, 3)
        self.bn2 = nn.BatchNorm2d(2 * width)
        self.fc1 = nn.Linear(2 * width * ((size + 3) // 4) ** 2, 8 * width)
        self.fc2 = nn.Linear(8 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(relu(self.bn1(self.conv1(x))), 2, ceil_mode=True)
        x = max_pool2d(relu(self.bn2(self.conv2(x))), 2, ceil_mode=True)
        return self.fc2(relu(self.fc1(x.flatten(1))))


def image_shape(arch: str) -> tuple[int, int, int]:
    return (3, 224, 224) if arch.startswith(("timm/", "torchvision-")) else (3, 32, 32)


def by_name(arch: str) -> nn.Module:
    """The ten-class network that Temper calls `arch`, or timm's for "timm/NAME"."""
    if arch.startswith("timm/"):
        import timm  # noqa: PLC0415 - it adds to a worker's memory

        return timm.create_model(arch.removeprefix("timm/"), num_classes=10)
    if arch == "torchvision-resnet-50":
        from torchvision.models import resnet50  # noqa: PLC0415

        return resnet50(num_classes=10)
    if arch == "preact-resnet-18":
        return PreActResNet18()
    family, depth, widen = arch.rsplit("-", 2)
    return {"wrn": WideResNet, "dm-wrn": SwishWideResNet}[family](int(depth), int(widen))
