"""The MNIST networks, and the way that Wong et al. train theirs."""

from itertools import pairwise

import pytest
import temper
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset


def wong():
    halving = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*halving, nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 7))


class LeNet(nn.Module):
    def __init__(self, first=20, second=50, features=800, hidden=500, padding=0):
        super().__init__()
        self.conv1 = nn.Conv2d(1, first, 5, padding=padding)
        self.conv2 = nn.Conv2d(first, second, 5, padding=padding)
        self.fc1, self.fc2 = nn.Linear(features, hidden), nn.Linear(hidden, 7)

    def forward(self, maps):
        for convolution in (self.conv1, self.conv2):
            maps = functional.max_pool2d(convolution(maps).relu(), 2)
        return self.fc2(self.fc1(maps.flatten(1)).relu())


def madry():
    return LeNet(32, 64, 3136, 1024, padding=2)


class Trades(nn.Module):
    def __init__(self):
        super().__init__()
        widths = enumerate(pairwise([1, 32, 32, 64, 64]), 1)
        self.feature_extractor = nn.ModuleDict({f"conv{i}": nn.Conv2d(*n, 3) for i, n in widths})
        widths = enumerate(pairwise([1024, 200, 200, 7]), 1)
        self.classifier = nn.ModuleDict({f"fc{i}": nn.Linear(*n) for i, n in widths})

    def forward(self, maps):
        for place, convolution in enumerate(self.feature_extractor.values()):
            maps = functional.max_pool2d(convolution(maps).relu(), 1 + place % 2)
        fc1, fc2, fc3 = self.classifier.values()
        return fc3(fc2(fc1(maps.flatten(1)).relu()).relu())


@pytest.mark.parametrize(
    "make, arch",
    [(wong, "wong-cnn"), (LeNet, "lenet"), (madry, "madry-cnn"), (Trades, "trades-cnn")],
)
@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_published_weights_open_directly(make, arch, wrap):
    model, images = make(), torch.rand(20, 1, 28, 28)
    torch.save(wrap(model).state_dict(), "model.pth")
    loaded = temper.load_model("model.pth", size=(1, 28, 28), mean=0, std=1)
    assert torch.allclose(loaded(images), model(images), atol=1e-6)
    dataset = TensorDataset(images, model(images).argmax(1))
    options = {"attack": "fgsm", "eps": 0.1, "save_tensors": True}
    ours = temper.evaluate("model.pth", dataset, no_normalize=True, **options)
    theirs = temper.evaluate(model, dataset, **options)
    assert ours["model"]["arch"] == arch
    assert ours["model"]["logits"] == pytest.approx(theirs["model"]["logits"], abs=1e-5)


@pytest.mark.parametrize("unclipped, least", [(False, 0.3), (True, 0.075)])
def test_an_unclipped_start_lets_black_pixels_rise_part_of_the_way(recipe, unclipped, least):
    class Watched(nn.Sequential):
        def forward(self, images):
            seen.append(images.detach().clone())
            return super().forward(images)

    seen = []
    settings = {"defense.name": "fast-fgsm", "defense.unclipped_start": unclipped}
    settings |= {"threat.eps": 0.3, "data.validation": 0, "optimizer.epochs": 1}
    dataset = TensorDataset(torch.zeros(10, 3, 8, 8), torch.arange(10) % 3)
    model = Watched(nn.Flatten(), nn.Linear(192, 3))
    trained = []
    note = [lambda _: trained.append(seen[-1])]
    temper.train(recipe, model=model, dataset=dataset, settings=settings, callbacks=note)
    risen = trained[0][trained[0] != 0]
    assert risen.min().item() == pytest.approx(least, abs=0.01) and risen.max() < 0.3001
