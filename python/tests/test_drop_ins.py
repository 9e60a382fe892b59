"""The drop-ins honour what their peers honour, and their verdicts are what they say."""

import ctypes
import random
import threading

import pytest
import temper
import torch
from networks import Net, stripes
from temper import autoattack, torchattacks
from torch import nn
from torch.nn import functional


class Rounding(nn.Module):
    """Passes a gradient only in train mode."""

    def forward(self, images):
        rounded = (images * 255).round() / 255
        return images + (rounded - images).detach() if self.training else rounded


def by_brightness(*first):
    """Class 0 is above a mean of one half."""
    linear = nn.Linear(16, 2)
    linear.weight.data = torch.tensor([[1.0], [0.0]]).repeat(1, 16)
    linear.bias.data = torch.tensor([0.0, 8.0])
    return nn.Sequential(*first, nn.Flatten(), linear).eval()


IMAGES, LABELS = torch.full((10, 1, 4, 4), 133 / 255), torch.zeros(10, dtype=torch.long)


class OwnLogits(torchattacks.PGD):
    def get_logits(self, inputs, labels=None):
        return self.model[1:](inputs)


class OwnForward(torchattacks.PGD):
    def forward(self, images, labels):
        return super().forward(images, labels) - self.eps


def in_train_mode(model, **options):
    attack = torchattacks.PGD(model, **options)
    attack.set_model_training_mode(model_training=True)
    return attack


@pytest.mark.parametrize(
    "attack, left", [(torchattacks.PGD, 10), (OwnLogits, 0), (OwnForward, 0), (in_train_mode, 0)]
)
def test_an_adaptive_attack_is_the_one_that_runs(attack, left):
    model = by_brightness(Rounding())
    found = attack(model, random_start=False)(IMAGES, LABELS)
    assert (model(found).argmax(1) == LABELS).sum() == left


def test_kappa_only_shapes_the_loss_of_cw():
    model = by_brightness()
    assert model(torchattacks.CW(model, kappa=20)(IMAGES, LABELS)).argmax(1).all()


def test_a_setting_is_honoured_or_refused_when_it_is_assigned(model):
    square = torchattacks.Square(model)
    square.rescale_schedule = False
    assert not square.resc_schedule
    with pytest.raises(temper.InputError, match="p_init=0.02"):
        square.p_init = 0.02


def test_the_suites_take_no_more_gradients_than_their_peers():
    model, passes = nn.Sequential(nn.Flatten(), nn.Linear(16, 40)), []
    model[1].bias.data[0] = 50
    model[1].register_full_backward_hook(lambda *_: passes.append(1))
    custom = autoattack.AutoAttack(model, version="custom", attacks_to_run=["fab-t"], verbose=False)
    custom.fab.n_iter = 5
    custom.run_standard_evaluation(IMAGES[:1], LABELS[:1])
    assert 0 < len(passes) <= 50
    torchattacks.AutoAttack(model, n_classes=40)(IMAGES[:1], LABELS[:1])
    assert len(passes) <= 2050


def test_a_random_model_is_not_broken_by_chance():
    model = by_brightness(nn.Dropout(0.05))
    model[0].train()
    images = IMAGES + 0.1
    attack = autoattack.AutoAttack(model, eps=0.01, seed=0, verbose=False)
    attack.apgd.n_iter = 10
    assert attack.run_standard_evaluation(images, LABELS).equal(images)
    dataset = torch.utils.data.TensorDataset(images, LABELS)
    assert temper.evaluate(model, dataset, eps=0.01, attack="fgsm")["draws"] == 21


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_images_in_16_bits_stay_in_the_ball(model, batch, dtype):
    images = batch[0].to(dtype)
    found = temper.PGD(model, eps=3 / 255, alpha=1 / 255)(images, batch[1])
    assert 2 / 255 < (found.double() - images.double()).abs().max() <= 3.001 / 255


@pytest.mark.parametrize("fill", [-1e4, -torch.inf])
def test_a_masked_class_does_not_lengthen_the_least_distance(fill):
    model = by_brightness()
    found = temper.FMN(lambda x: functional.pad(model(x), (0, 1), value=fill), steps=200)(
        IMAGES, LABELS
    )
    assert (found - IMAGES).flatten(1).norm(dim=1).max() == pytest.approx(4 * 5.5 / 255, rel=0.02)


def test_a_live_module_is_transferred_from(model):
    report = temper.evaluate(model, stripes(6), attack="fgsm", transfer_from=Net())
    assert report["transfer_from"]["path"] == "Net"


def test_a_step_beyond_the_ball_is_named(model):
    report = temper.evaluate(model, stripes(6), attack="pgd", eps=0.01, step_size=0.03)
    assert "crosses the whole ball" in str(report.warnings)


def test_threads_take_turns_at_a_module_in_train_mode(model, batch):
    expected, results = temper.FGSM(model)(*batch), []

    def attack():
        results.extend(temper.FGSM(model, fast_path=False)(*batch) for _ in range(30))

    threads = [threading.Thread(target=attack) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert all(layer.training for layer in model.modules())
    assert all((each - expected).abs().gt(1e-6).float().mean() < 0.01 for each in results)


class Negated(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.mark_dirty(values.neg_())
        return values

    @staticmethod
    def backward(_context, gradient):
        return -gradient


def through_numpy(maps):
    maps.detach().numpy()[:] *= -1
    return maps


@pytest.mark.parametrize(
    "change",
    [
        through_numpy,
        Negated.apply,
        lambda maps: -maps if len(maps) > 8 else maps,
        lambda maps: maps * (len(maps) - 5),
        lambda maps: maps * torch.ones(8, 1, 1)._neg_view(),
    ],
)
def test_a_model_that_changes_after_a_call_is_proved_again(model, batch, change):
    model.is_changed = False
    model.stem[0].register_forward_hook(
        lambda _l, _i, maps: change(maps) if model.is_changed else maps
    )
    temper.FGSM(model)(*batch)
    model.is_changed = True
    fast, plain = (temper.FGSM(model, fast_path=each)(*batch) for each in (True, False))
    assert (fast - plain).abs().gt(1e-6).float().mean() < 0.01


def test_an_evaluation_compares_both_paths_on_every_image(model):
    def unseen_branch(_layer, inputs):
        # No operation shows this look at a pixel.
        first = ctypes.c_float.from_address(inputs[0].data_ptr()).value
        return -300 * inputs[0] if first == 1 else inputs[0]

    model.register_forward_pre_hook(unseen_branch)
    dataset = stripes(48)
    dataset.tensors[0][32, 0, 0, 0] = 1
    report = temper.evaluate(model, dataset, attack="fgsm")
    assert "on some of the images" in str(report["run"]["devices"])


@pytest.mark.parametrize("change", ["bpda", "noise"])
def test_a_resume_notices_other_gradients_and_other_noise(change):
    linear, dataset = by_brightness(), torch.utils.data.TensorDataset(IMAGES, LABELS)

    def defended(is_changed):
        if change == "noise":
            return lambda x: linear(x + (0.5 if is_changed else 0.01) * torch.randn_like(x))
        return lambda x: linear(Rounding().train(is_changed)(x))

    def evaluate(model):
        temper.evaluate(model, dataset, attack="fgsm", output="out", resume=True)

    def attack(model):
        own = autoattack.AutoAttack(model, version="custom", attacks_to_run=["apgd-ce"])
        own.run_standard_evaluation(IMAGES, LABELS, state_path="state")

    for call in (evaluate, attack)[: 2 if change == "bpda" else 1]:
        call(defended(False))
        call(defended(False))
        with pytest.raises(temper.InputError, match="model"):
            call(defended(True))


def test_a_model_that_draws_only_now_and_then_is_randomised(model):
    own = random.Random(0)
    model.register_forward_pre_hook(lambda _, given: 1 - given[0] if own.random() < 0.1 else None)
    assert temper.evaluate(model, stripes(6), attack="fgsm")["draws"] == 21
