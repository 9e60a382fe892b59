"""RobustBench's classes and timm's hub models. bench/compare_zoo.py has every zoo entry."""

import json

import numpy as np
import pytest
import temper
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file
from temper._pretrained import build_entry
from torchvision import transforms


@pytest.fixture
def photograph(tmp_path):
    file = tmp_path / "val/n02102040/a.JPEG"
    file.parent.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(300, 333, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file)
    return Image.open(file)


def test_an_imagenet_resnet_comes_with_its_preprocessing_and_its_epsilon(photograph):
    network = torchvision.models.resnet18().eval()
    torch.save({f"module.model.{k}": v for k, v in network.state_dict().items()}, "r18.pt")
    report = temper.evaluate("r18.pt", "val", zoo="Salman2020Do_R18", attack="fgsm")
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    image = transforms.Compose(steps)(photograph)[None]
    logits = network(transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(image))
    assert temper.load_model("r18.pt", zoo="Salman2020Do_R18")(image).allclose(logits, atol=1e-4)
    assert (report.labels[0], report.clean_predictions[0]) == (217, logits.argmax())
    assert report["curve"][0]["threat"] == "Linf 4/255"
    assert report["data"]["preprocessing"] == "short side to 256, bilinear; centre crop of 224×224"
    assert "RobustBench, its 5000" in repr(report)
    settings = {"data.preprocess": "Res224"}
    other = temper.evaluate("r18.pt", "val", zoo="Salman2020Do_R18", eps=0, settings=settings)
    assert any("not the model's own" in warning for warning in other.warnings)


def test_a_wide_resnet_50_is_told_by_its_keys():
    network = torchvision.models.wide_resnet50_2().eval()
    torch.save(network.state_dict(), "wide.pt")
    images = torch.rand(1, 3, 40, 40)
    opened = temper.load_model("wide.pt", zoo="Chen2024Data_WRN_50_2")
    assert opened(images).allclose(network(images), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "classes", "threat"),
    [
        ("Debenedetti2022Light_XCiT-S12", 100, "linf"),
        ("Hendrycks2020AugMix_ResNeXt", 10, "corruptions"),
    ],
)
def test_robustbenchs_own_classes_load_strictly(name, classes, threat):
    pytest.importorskip("timm")
    network = build_entry(name, classes, threat).eval()
    weights = getattr(network, "model", network).state_dict()
    torch.save({"state_dict": {f"module.{k}": v for k, v in weights.items()}}, "entry.pt")
    images = torch.rand(2, 3, 32, 32)
    assert temper.load_model("entry.pt", zoo=name)(images).equal(network(images))
    np.savez("data.npz", x=(images * 255).byte().numpy(), y=[0, 1])
    report = temper.evaluate("entry.pt", "data.npz", zoo=name, attack="fgsm")
    assert report["published"]["name"] == name

    weights.pop(next(key for key in weights if key.endswith(".bias")))
    torch.save(weights, "entry.pt")
    with pytest.raises(temper.InputError, match="not RobustBench's.*Missing key"):
        temper.load_model("entry.pt", zoo=name)


def test_a_hub_model_comes_with_its_own_preprocessing(tmp_path, photograph, monkeypatch):
    timm = pytest.importorskip("timm")
    network = timm.create_model("resnet10t").eval()
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    sizing = {"input_size": [3, 64, 64], "crop_pct": 0.95, "interpolation": "bicubic"}
    own = sizing | {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
    config = {"architecture": "resnet10t", "num_classes": 1000, "pretrained_cfg": own}
    (tmp_path / "config.json").write_text(json.dumps(config))

    def from_this_folder(repo_id, filename, **_):
        if repo_id != "someone/net":
            raise FileNotFoundError("no such repository")
        return str(tmp_path / filename)

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", from_this_folder)
    logits = network(timm.data.create_transform(**own)(photograph)[None])
    report = temper.evaluate("hf:someone/net", "val", eps=0, attack="fgsm", save_tensors=True)
    images = load_file(report.folder / "adversarial.safetensors")["images"]
    assert temper.load_model("hf:someone/net")(images).allclose(logits, atol=1e-5)
    assert report["model"]["arch"] == "resnet10t"
    with pytest.raises(temper.InputError, match="hf:someone/else .* no such repository"):
        temper.load_model("hf:someone/else")


@pytest.mark.parametrize("family", ["ResNet", "ViT"])
def test_a_transformers_classifier_comes_with_its_own_preprocessing(
    photograph, monkeypatch, family
):
    transformers = pytest.importorskip("transformers")
    names = {"id2label": {0: "n01440764", 1: "n02102040", 2: "other"}}
    if family == "ViT":
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=32, num_hidden_layers=1, **sizes, **names)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        config = transformers.ResNetConfig(hidden_sizes=[8, 8], depths=[1, 1], **names)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.89)
    network = transformers.AutoModelForImageClassification.from_config(config).eval()
    for part in (network, processor):
        part.save_pretrained("owner/name")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: f"{name}/{file}")

    report = temper.evaluate("hf:owner/name", "val", eps=0, attack="fgsm", save_tensors=True)
    image = load_file(report.folder / "adversarial.safetensors")["images"]
    pixels = processor(photograph, return_tensors="pt")["pixel_values"]
    model = temper.load_model("hf:owner/name")
    assert (model[0](image) - pixels).abs().max() < 0.02 and report.labels[0] == 1
    assert model(image).allclose(network(pixels).logits, atol=0.01)
