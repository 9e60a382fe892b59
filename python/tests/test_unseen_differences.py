"""What weights and labels do not show is checked where it can be, and refused where it differs."""

from pathlib import Path

import pytest
import temper
import torch
import torchvision
from networks import Net, stripes
from torch import nn
from torch.utils.data import TensorDataset


class WithProjection(Net):
    def __init__(self):
        super().__init__(3)
        self.register_buffer("mixing", torch.rand(3, 1, 1), persistent=False)

    def forward(self, x):
        return super().forward(x * self.mixing)


def test_a_module_that_computes_something_else_is_not_given_a_runs_weights(recipe):
    model = WithProjection()
    run = temper.train(recipe, model=model, settings={"optimizer.epochs": 2})
    temper.load_model(run.folder, model=model)
    with pytest.raises(temper.InputError, match="does not compute what was trained"):
        temper.load_model(run.folder, model=WithProjection())
    model.stem[2] = nn.GELU()
    with pytest.raises(temper.InputError, match="does not compute what was trained"):
        run.load_model("last")


def test_a_resume_notices_another_momentum_of_batch_norm(recipe):
    model = Net(3)
    temper.train(recipe, model=model, output="run", settings={"optimizer.epochs": 1})
    model.stem[1].momentum = 0.01
    with pytest.raises(temper.InputError, match="computes something else"):
        temper.train(recipe, model=model, output="run", resume=True)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ELU, nn.Mish])
def test_a_loaded_state_dicts_activation_is_checked_on_the_data(activation):
    network, images = torchvision.models.resnet18(num_classes=3), torch.rand(64, 3, 64, 64)
    for layer in list(network.modules()):
        if hasattr(layer, "relu"):
            layer.relu = activation()
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    network(images)
    torch.save(network.state_dict(), "weights.pt")
    model = temper.load_model("weights.pt", mean=0, std=1, size=(3, 64, 64))
    dataset = TensorDataset(images, torch.arange(64) % 3)
    if activation is nn.ReLU:
        assert len(temper.evaluate(model, dataset, eps=0, attack="fgsm").labels) == 64
        return
    with pytest.raises(temper.InputError, match=f"an activation like {activation.__name__}"):
        temper.evaluate(model, dataset, eps=0, attack="fgsm")


def test_folders_are_not_numbered_by_place_against_the_models_predictions(recipe):
    run = temper.train(recipe)
    for names in (("a", "b", "c"), ("b", "a", "c")):
        for index, (image, label) in enumerate(stripes(30)):
            file = Path("".join(names), names[label], f"{index}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            torchvision.utils.save_image(image, file)
    assert temper.evaluate(run.folder, "abc", attack="fgsm").clean_accuracy == 1
    with pytest.raises(temper.InputError, match="'a' as its class 0.*calls those images 1"):
        temper.evaluate(run.folder, "bac", attack="fgsm")


def test_present_classes_are_those_with_images_even_if_all_are_named():
    def model(images):
        return images.mean((2, 3))

    images, labels = stripes(30).tensors
    images[labels == 0, 1] = 1
    dataset = TensorDataset(images[labels != 1], labels[labels != 1])
    accuracies = [
        temper.evaluate(model, dataset, eps=0, attack="fgsm", among=among).clean_accuracy
        for among in ("all", "present")
    ]
    assert accuracies == [0.5, 1]
    with pytest.raises(temper.InputError, match="the limit hides"):
        temper.evaluate(model, dataset, among="present", limit=10)
