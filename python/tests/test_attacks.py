import json

import pytest
import temper
import torch
import torchattacks
from temper.autoattack import AutoAttack

STEP_ATTACKS = [
    ("FGSM", {}),
    ("PGD", {"random_start": False}),
    ("PGDL2", {"random_start": False}),
]


def both(name, model, options):
    return getattr(temper, name)(model, **options, fast_path=False), getattr(torchattacks, name)(
        model, **options
    )


@pytest.mark.parametrize(("name", "options"), STEP_ATTACKS)
@pytest.mark.parametrize("mode", ["default", "least_likely", "by_label", "normalised", "batch"])
def test_step_attacks_give_torchattacks_images(model, batch, name, options, mode):
    images, labels = batch[0].double(), batch[1]
    ours, theirs = both(name, model.double(), options)
    for attack in (ours, theirs):
        if mode == "normalised":
            attack.set_normalization_used([0.5, 0.25, 0.5], [0.25, 0.5, 0.125])
        elif mode == "batch":
            attack.set_model_training_mode(True, True)
        elif mode != "default":
            getattr(attack, f"set_mode_targeted_{mode}")(quiet=True)
    images = ours.normalize(images) if mode == "normalised" else images
    labels = (labels + 1) % 5 if mode == "by_label" else labels
    found = ours(images, labels)
    assert not found.equal(images)
    assert torch.allclose(found, theirs(images, labels), atol=1e-6)


def test_the_fast_path_takes_a_live_module(model, batch):
    calls = []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    attack = temper.PGD(model, steps=30, random_start=False)
    attack(*batch)
    calls.clear()
    found = attack(*batch)
    assert len(calls) == 1
    plain = temper.PGD(model, steps=30, random_start=False, fast_path=False)(*batch)
    assert (found - plain).abs().gt(1e-6).float().mean() < 0.01


def test_random_starts_follow_the_seed_and_are_fresh(model, batch):
    def draws():
        torch.manual_seed(1)
        return [temper.PGD(model, steps=1, alpha=8 / 255)(*batch) for _ in range(2)]

    first, second = draws()
    assert not first.equal(second)
    assert all(map(torch.equal, draws(), (first, second)))


def linear_case():
    """The label leads by 0.1 to 1.0, and an L∞ attack takes 4 eps of that."""
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 4))
    model[1].weight.data = torch.tensor([[1.0], [0], [0], [0]]).repeat(1, 4)
    model[1].bias.data = torch.tensor([0.0, 2, -5, -6])
    images = (0.5 + torch.arange(1, 11) / 40).view(-1, 1, 1, 1).repeat(1, 1, 2, 2)
    return model, images, torch.zeros(10, dtype=torch.long)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("APGD", {}),
        ("APGDT", {}),
        ("FAB", {"multi_targeted": True}),
        ("FAB", {}),
        ("Square", {"n_queries": 200}),
        ("Square", {"resc_schedule": False, "n_queries": 200}),
        ("AutoAttack", {}),
    ],
)
def test_searches_succeed_just_where_the_closed_form_says(name, options):
    model, images, labels = linear_case()
    found = getattr(temper, name)(model, eps=0.1125, **options)(images, labels)
    assert (model(found).argmax(1) != labels).tolist() == [True] * 4 + [False] * 6
    assert found[4:].equal(images[4:])
    assert (found - images).abs().max() <= 0.1125 + 1e-6


def test_untargeted_fab_takes_torchattacks_steps(model, batch):
    images, labels = batch
    first_found = images
    for steps in range(8, 0, -1):
        theirs = torchattacks.FAB(model.eval(), "L2", 10.0, steps)(images, labels)
        first_found = torch.where(theirs.ne(images).any((1, 2, 3), True), theirs, first_found)
    assert not first_found.equal(images)
    ours = temper.FAB(model, "L2", 10.0, 8, fast_path=False)(images, labels)
    assert torch.allclose(ours, first_found, atol=1e-3)


def test_nan_logits_are_a_wrong_class_already():
    model, images, labels = linear_case()
    calls = []
    model[1].bias.data[0] = torch.nan
    model.register_forward_pre_hook(lambda _layer, inputs: calls.append(inputs[0].requires_grad))
    assert temper.APGD(model, eps=0.1)(images, labels).equal(images)
    assert not any(calls)


def test_autoattack_logs_and_resumes(tmp_path):
    model, images, labels = linear_case()

    def evaluation(eps=0.1125):
        attack = AutoAttack(model, eps=eps, log_path="log", verbose=False)
        attack.attacks_to_run = ["apgd-ce", "fab-t"]
        attack.apgd.n_restarts = 2
        return attack.run_standard_evaluation(images, labels, 3, True, state_path="state")

    found, predictions = evaluation()
    assert predictions.tolist() == [1] * 4 + [0] * 6
    assert evaluation()[0].equal(found)
    log = (tmp_path / "log").read_text()
    assert log.count("robust accuracy: 60.00%") == 2
    assert log.count("after FAB-T") == 1
    with pytest.raises(temper.InputError, match="another threat"):
        evaluation(0.2)
    (tmp_path / "state").write_text(json.dumps({}))
    with pytest.raises(temper.InputError, match="not a state"):
        evaluation()


def test_what_cannot_be_honoured_is_refused_by_name(model, batch):
    with pytest.raises(ValueError, match="rho=0.5"):
        temper.APGD(model, rho=0.5)
    with pytest.raises(ValueError, match="version='extra'"):
        AutoAttack(model, version="extra")
    with pytest.raises(AttributeError, match="thr_decr"):
        AutoAttack(model).apgd.thr_decr = 0.5
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        temper.PGD(model)(batch[0] * 4 - 2, batch[1])
    with pytest.raises(ValueError, match="8/255"):
        temper.PGD(model, eps=8)(*batch)
