"""A model that is opened is the user's, and keeps what is known of it."""

import copy
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import temper
import torch
from networks import Net, stripes
from PIL import Image
from safetensors.torch import load_file
from temper import _engine, architectures
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.models.resnet import BasicBlock, ResNet

STILL = {
    "optimizer.epochs": 1,
    "optimizer.lr": 1e-12,
    "defense.name": "standard",
    "evaluation.limit": 0,
    "data.validation": 0,
}
NUMBERS = {
    "wrn": "-10-1",
    "dm-wrn": "-10-1",
    "densenet": "-121-2",
    "torchvision-densenet": "-121-2",
    "vgg": "-11",
    "vgg-nobn": "-11-8-2",
    "small-cnn": "-2",
    "lenet": "",
    "madry-cnn": "",
    "trades-cnn": "",
    "wong-cnn": "",
    "torchvision-wide-resnet": "-50-4",
    "preact-resnet": "-50-2",
}


@pytest.mark.parametrize("family", architectures.FAMILIES)
def test_a_built_in_architecture_loads_as_real_layers(recipe, family):
    images = torch.rand(4, 3, 33, 32)
    own = {"model.arch": family + NUMBERS.get(family, "-18-4"), "model.mean": 0.4, "model.std": 0.3}
    temper.train(
        recipe,
        dataset=TensorDataset(images, torch.arange(4) % 2),
        output="run",
        settings=STILL | own,
    )
    model = temper.load_model("run")
    engine = _engine.open_model("run", images, "", None, "", "", "", False, None)[0]
    assert model(images).allclose(engine(images), 1e-4, 1e-5)
    assert model.state_dict().keys() == load_file("run/best.safetensors").keys()
    assert any(isinstance(layer, nn.Conv2d) for layer in model.modules())


def exported(module, name="model.pt2"):
    sizes = ({0: torch.export.Dim("batch")},)
    torch.export.save(
        torch.export.export(module, (torch.rand(2, 3, 8, 8),), dynamic_shapes=sizes), name
    )
    return name


def test_an_export_outlives_its_file_and_refuses_edits_that_it_would_ignore(model, batch):
    loaded = temper.load_model(exported(model.eval()), mean=0, std=1, size=(3, 8, 8))
    Path("model.pt2").unlink()
    saved = io.BytesIO()
    torch.save(loaded, saved)
    saved.seek(0)
    assert torch.load(saved, weights_only=False)(batch[0]).allclose(model(batch[0]), atol=1e-5)
    loaded.head.register_forward_hook(lambda *_: None)
    with pytest.raises(temper.InputError, match="'head' was replaced or has a hook"):
        loaded(batch[0])


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.utils.parametrizations.weight_norm(nn.Linear(192, 3))

    def forward(self, images):
        rows = images.flatten(1)
        with torch.no_grad():
            scale = 1 + rows.square()
        with torch.autocast("cpu", enabled=False):
            return self.last(rows * scale)


def test_an_export_keeps_its_blocks_without_a_gradient():
    model, images = Blocks(), torch.rand(2, 3, 8, 8, requires_grad=True)
    loaded = temper.load_model(exported(model), mean=0, std=1, size=(3, 8, 8))
    ours, theirs = (torch.autograd.grad(each(images).sum(), images)[0] for each in (loaded, model))
    assert ours.allclose(theirs, atol=1e-6)


def test_an_export_from_eval_mode_trains_its_batch_norm(recipe):
    own = {
        "model.arch": "",
        "model.weights": exported(Net(3).eval()),
        "model.mean": 0,
        "model.std": 1,
    }
    temper.train(recipe, output="run", settings=STILL | own)
    assert load_file("run/last.safetensors")["stem.1.running_mean"].any()


def settled_resnet(change):
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=4)
    change(model)
    images = torch.randint(256, (32, 3, 32, 32)) / 255
    torch.optim.swa_utils.update_bn([images], model)
    torch.save(model.state_dict(), "model.pt")
    return TensorDataset(images, model.eval()(images).argmax(1))


@pytest.mark.parametrize("pools", [False, True])
def test_statistics_show_whether_a_small_stem_pools(pools):
    def change(model):
        model.conv1 = nn.Conv2d(3, 64, 3, 1, 1, bias=False)
        model.maxpool = model.maxpool if pools else nn.Identity()

    report = temper.evaluate(
        "model.pt", settled_resnet(change), no_normalize=True, eps=0, attack="fgsm"
    )
    assert (report["model"]["arch"], report.clean_accuracy) == (
        f"cifar-resnet{'-pool' * pools}-10",
        1,
    )
    with pytest.raises(temper.InputError, match="max pooling"):
        temper.load_model("model.pt", mean=0, std=1)


def test_weights_of_another_network_with_the_same_keys_are_refused():
    def change(model):
        for layer in list(model.modules()):
            if hasattr(layer, "relu"):
                layer.relu = nn.SiLU()

    dataset = settled_resnet(change)
    with pytest.raises(temper.InputError, match="activation like SiLU"):
        temper.evaluate("model.pt", dataset, no_normalize=True)
    torch.save({"arch": "resnetblur18", "state_dict": torch.load("model.pt")}, "named.pt")
    with pytest.raises(temper.InputError, match="holds a resnetblur18"):
        temper.load_model("named.pt", mean=0, std=1)


def test_damaged_weights_give_no_model(recipe):
    temper.train(recipe, output="run", settings=STILL)
    weights = Path("run/best.safetensors")
    weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
    with pytest.raises(temper.InputError, match="checksum"):
        temper.load_model("run")


def test_a_loaded_model_keeps_its_preprocessing_and_its_class_names(recipe):
    images, labels = stripes(60).tensors
    large = (
        (images * 255)
        .round()
        .byte()
        .permute(0, 2, 3, 1)
        .repeat_interleave(2, 1)
        .repeat_interleave(2, 2)
        .numpy()
    )
    for i, label in enumerate(labels.tolist()):
        Path(f"data/{'abc'[label]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(large[i]).save(f"data/{'abc'[label]}/{i:02}.png")
    np.savez("large.npz", x=large, y=labels)
    sizing = {"data.path": "data", "data.resize": 9, "data.center_crop": 8, "data.validation": 0}
    model = temper.train(recipe, output="run", settings=sizing).load_model()
    shutil.copytree("data", "fewer", ignore=shutil.ignore_patterns("a"))
    reports = [
        temper.evaluate(each, data, attack="fgsm")
        for each in (model, "run")
        for data in ("data", "large.npz")
    ]
    assert len({report["data"]["sha256"] for report in reports}) == 1
    assert set(temper.evaluate(copy.deepcopy(model), "fewer", attack="fgsm").labels) == {1, 2}

    tuned = temper.train(recipe, model=model, settings=STILL | {"data.path": "fewer"})
    assert "center_crop = [8]" in (tuned.folder / "recipe.toml").read_text()
    assert tuned.load_model()(images).size(1) == 2 and model(images).size(1) == 3


def test_fine_tuning_normalises_once(recipe):
    own = STILL | {"model.mean": 0.4, "model.std": 0.3, "batch_norm.frozen_epochs": [[1, 1]]}
    model, images = temper.train(recipe, settings=own).load_model(), stripes(4).tensors[0]
    assert (
        temper.train(recipe, model=model, settings=own)
        .load_model()(images)
        .allclose(model(images), atol=1e-5)
    )
    with pytest.raises(temper.InputError, match="normalises its input itself"):
        temper.train(recipe, model=model, settings=own | {"model.mean": 0.5})


def test_torchvisions_networks_start_as_torchvision_starts_them(recipe):
    run = temper.train(recipe, settings=STILL | {"model.arch": "torchvision-resnet-10-16"})
    for weight in load_file(run.folder / "last.safetensors").values():
        if weight.dim() == 4:
            assert weight.std() == pytest.approx((2 / weight[:, 0].numel()) ** 0.5, rel=0.15)
