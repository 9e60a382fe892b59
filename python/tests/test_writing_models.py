"""Modules that change their input in place."""

import pytest
import temper
import torch
from networks import Net
from temper.torchattacks.attack import Attack
from test_live_modules import steady
from torch.nn import functional
from torch.utils.data import TensorDataset


class Shifting(Net):
    def __init__(self, way, copies):
        torch.manual_seed(0)
        super().__init__()
        self.way, self.copies = way, copies

    def forward(self, x):
        if self.copies:
            x = x.clone()
        if self.way == "followed":
            x -= 0.25
        elif self.way == "data":
            x.data.clamp_(0.25, 0.75)
        else:
            with torch.no_grad():
                x -= 0.25
        return super().forward(x)


def two_steps(model, images, labels, eps):
    points = images.clone()
    for _ in range(2):
        loss = functional.cross_entropy(model(points.requires_grad_()), labels)
        points = (points + eps / 2 * torch.autograd.grad(loss, points)[0].sign()).detach()
    return points.clamp(0, 1)


class OwnSteps(Attack):
    def __init__(self, model, fast_path=True):
        super().__init__("OwnSteps", model)
        self.fast_path = fast_path

    def forward(self, images, labels):
        return two_steps(self.model, images, labels, 0.1)


def inside_fast(model, images, _labels):
    with temper.fast(model) as fast, torch.no_grad():
        return fast(images), fast(x=images)


def adversarial_loss(model, images, labels):
    torch.manual_seed(0)
    return temper.trades_loss(model, images, labels).detach()


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("way", ["followed", "data", "no_grad"])
@pytest.mark.parametrize(
    "call",
    [
        lambda model, x, y: steady(model)(x, y),
        lambda model, x, y: temper.PGD(model, random_start=False, fast_path=False)(x, y),
        lambda model, x, y: temper.FAB(model, eps=0.5, steps=5, n_classes=5)(x, y),
        lambda model, x, y: temper.Square(model, eps=0.5, n_queries=30, seed=0)(x, y),
        adversarial_loss,
        lambda model, x, y: temper.PGD(model).get_logits(x),
        lambda model, x, y: OwnSteps(model)(x, y),
        lambda model, x, y: OwnSteps(model, fast_path=False)(x, y),
        inside_fast,
    ],
    ids=["pgd", "plain pgd", "fab", "square", "trades", "logits", "own", "plain own", "fast"],
)
def test_a_module_that_writes_into_its_input_is_given_a_copy(call, way, count):
    writing, copying = Shifting(way, False).eval(), Shifting(way, True).eval()
    images = torch.rand(count, 3, 8, 8)
    given, labels = images.clone(), copying(images).argmax(1)
    torch.testing.assert_close(call(writing, given, labels), call(copying, images, labels))
    assert given.equal(images)


def test_a_module_may_set_requires_grad_of_its_input(batch):
    class Setting(Net):
        def forward(self, x):
            x.requires_grad = True
            return super().forward(x)

    setting, plain = Setting().eval(), Net().eval()
    plain.load_state_dict(setting.state_dict())
    torch.testing.assert_close(steady(setting)(*batch), steady(plain)(*batch))


@pytest.mark.parametrize("way", ["followed", "data"])
def test_an_own_attack_in_an_evaluation_keeps_its_points(way):
    images = torch.rand(16, 3, 8, 8)
    data = TensorDataset(images, Shifting(way, True).eval()(images).argmax(1))
    found = []

    def attack(model, images, labels, eps):
        found.append(two_steps(model, images, labels, eps))
        return found[-1]

    for copies in (False, True):
        temper.evaluate(Shifting(way, copies), data, eps=0.1, attack=attack, output=f"{copies}")
    torch.testing.assert_close(found[0], found[-1])


class TwoPasses(temper.Defense):
    def loss(self, model, batch, attack):
        return sum(functional.cross_entropy(model(batch.images), batch.labels) for _ in range(2))


def test_a_defense_keeps_its_batch(recipe):
    trained = [
        temper.train(
            recipe,
            model=Shifting("followed", copies),
            defense=TwoPasses,
            dataset=TensorDataset(torch.rand(32, 3, 8, 8), torch.arange(32) % 5),
            output=f"{copies}",
        ).load_model("last")
        for copies in (False, True)
    ]
    torch.testing.assert_close(*(each.state_dict() for each in trained))


def test_an_export_that_changes_its_input_is_named_for_that():
    program = torch.export.export(Shifting("followed", False).eval(), (torch.rand(2, 3, 8, 8),))
    torch.export.save(program.run_decompositions(), "model.pt2")
    with pytest.raises(temper.InputError, match="changes its input; export it without"):
        temper.load_model("model.pt2", mean=0, std=1)


class ByChannel(Net):
    def forward(self, x):
        for channel, mean in enumerate((0.3, 0.4, 0.5)):
            x[:, channel] = (x[:, channel] - mean) / 0.25
        return super().forward(x)


def test_a_normalisation_channel_by_channel_is_applied_once():
    model, images = ByChannel().eval(), torch.rand(2, 3, 32, 32)
    torch.export.save(torch.export.export(model, (images.clone(),)), "model.pt2")
    opened = temper.load_model("model.pt2", mean=[0.3, 0.4, 0.5], std=[0.25] * 3)
    torch.testing.assert_close(opened(images), model(images.clone()))
    with pytest.raises(temper.InputError, match="normalises its input itself"):
        temper.load_model("model.pt2", mean=[0.3, 0.4, 0.6], std=[0.25] * 3)
