"""What papers ask of an attack: objectives, soft labels, radii, starts, momentum and diversity."""

import traceback

import pytest
import temper
import torch
import torchattacks
from networks import Net
from temper import autoattack
from temper import torchattacks as ours
from torch import nn
from torch.nn import functional


def plain_pgd(value_of, images, steps=5, alpha=2 / 255, eps=8 / 255, start=None):
    points = images if start is None else start
    for _ in range(steps):
        points = points.detach().requires_grad_()
        points = points + alpha * torch.autograd.grad(value_of(points).sum(), points)[0].sign()
        points = points.clamp(images - eps, images + eps).clamp(0, 1)
    return points.detach()


def assert_alike(found, expected):
    assert (found - expected).abs().gt(1e-5).float().mean() < 0.005


class WithMaps(Net):
    def forward(self, x):
        return {"logits": super().forward(x), "maps": self.stem(x)}


def distance(output, target):
    return (output - target).square().flatten(1).sum(1)


@pytest.mark.parametrize("fast_path", [True, False])
def test_an_objective_gets_any_output_and_any_targets(batch, fast_path):
    model, images = WithMaps().eval(), batch[0]
    targets = {"maps": torch.randn(12, 8, 8, 8), "labels": batch[1]}

    def objective(output, target):
        fit = functional.cross_entropy(output["logits"], target["labels"], reduction="none")
        return distance(output["maps"], target["maps"]) + fit

    attack = temper.PGD(
        model, steps=5, random_start=False, objective=objective, fast_path=fast_path
    )
    expected = plain_pgd(lambda points: objective(model(points), targets), images)
    assert_alike(attack(images, targets), expected)


def test_an_objective_may_read_what_a_hook_has_kept(model, batch):
    kept = {}
    model.eval().block.register_forward_hook(lambda _m, _i, output: kept.update(maps=output))

    def objective(output, _):
        return output[:, 0] + kept["maps"].square().mean((1, 2, 3))

    found = temper.PGD(model, steps=5, random_start=False, objective=objective)(batch[0])
    assert_alike(found, plain_pgd(lambda points: objective(model(points), None), batch[0]))


@pytest.mark.parametrize("kind", ["PGD", "APGD"])
def test_restarts_keep_each_samples_highest_value(model, batch, kind):
    encoder, images = model.stem.eval(), batch[0]
    clean = encoder(images).detach()

    def values(restarts):
        torch.manual_seed(0)
        more = {"restarts" if kind == "PGD" else "n_restarts": restarts}
        found = getattr(temper, kind)(encoder, steps=4, objective=distance, **more)(images, clean)
        assert (found - images).abs().max() <= 8 / 255 + 1e-6
        return distance(encoder(found), clean)

    once, several = values(1), values(4)
    assert (once > 0).all() and (several >= once * (1 - 1e-5)).all() and (several > once).any()


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (lambda output, _: output.sum(), r"gives \(\), but must give one value for each of the 12"),
        (lambda output, _: output[:, 0] * torch.nan, "gives NaN"),
        (lambda output, _: (output - output.detach()).abs().sqrt().sum(1), "gradient .* is NaN"),
        (lambda output, _: output[:, 0].detach(), "without a gradient"),
    ],
)
def test_a_faulty_objective_is_named(model, batch, objective, cause):
    with pytest.raises(temper.InputError, match=cause):
        temper.PGD(model, objective=objective)(*batch)


def test_an_exception_in_an_objective_keeps_its_traceback(model, batch):
    def faulty(output, target):
        return output[:, 0] / {}["missing"]

    with pytest.raises(KeyError) as raised:
        temper.APGD(model, objective=faulty)(*batch)
    assert traceback.extract_tb(raised.tb)[-1].name == "faulty"


@pytest.mark.parametrize("targeted", [False, True])
def test_soft_labels_give_torchattacks_images(model, batch, targeted):
    shares = torch.rand(12, 5).softmax(1)
    attacks = [package.PGD(model.eval(), random_start=False) for package in (ours, torchattacks)]
    for attack in attacks if targeted else ():
        attack.set_mode_targeted_by_label(quiet=True)
    assert_alike(*(attack(batch[0], shares) for attack in attacks))


def test_each_sample_has_its_own_radius_and_start(model, batch):
    images, labels = batch
    radii, start = torch.linspace(0, 16 / 255, 12), torch.rand_like(images)
    column = radii.view(-1, 1, 1, 1)
    inside = start.clamp(images - column, images + column)

    def loss(points):
        return functional.cross_entropy(model.eval()(points), labels, reduction="none")

    found = temper.PGD(model, steps=5)(images, labels, eps=radii, start=start)
    assert_alike(found, plain_pgd(loss, images, 5, column / 4, column, inside))
    for attack in (temper.APGD(model), temper.Square(model, n_queries=20)):
        assert ((attack(images, labels, eps=radii * 10) - images).abs() <= column * 10 + 1e-6).all()
    with pytest.raises(temper.InputError, match="one for each of the 12"):
        temper.PGD(model)(images, labels, eps=radii[:5])
    with pytest.raises(temper.InputError, match="did you mean"):
        temper.PGD(model)(images, labels, eps=8)
    with pytest.raises(temper.InputError, match="takes no start"):
        temper.Square(model)(images, labels, start=start)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("BIM", {"steps": 0}),
        ("MIFGSM", {"decay": 0.7}),
        ("EOTPGD", {"random_start": False}),
        ("DIFGSM", {"decay": 1, "diversity_prob": 0}),
    ],
)
def test_variants_give_torchattacks_images(model, batch, name, options):
    found = (getattr(each, name)(model.eval(), **options)(*batch) for each in (ours, torchattacks))
    assert_alike(*found)


def test_input_diversity_shrinks_and_pads_as_torchattacks_does(model):
    # Of 8 pixels and at a rate of 0.9, the only copy has 7 and lies in the first corner.
    images, labels = torch.rand(12, 3, 8, 8), torch.arange(12) % 5
    found = [
        each.DIFGSM(model.eval(), diversity_prob=1)(images, labels) for each in (ours, torchattacks)
    ]
    assert_alike(*found)
    assert not found[0].equal(ours.BIM(model)(images, labels))


def test_batch_statistics_take_the_fast_path(model, batch, capfd):
    def loss(points):
        return functional.cross_entropy(model(points), batch[1], reduction="none")

    attack = temper.PGD(model, steps=5, random_start=False)
    attack.set_model_training_mode(True, True)
    found = attack(*batch)
    assert "plain autograd" not in capfd.readouterr().err
    assert_alike(found, plain_pgd(loss, batch[0]))


def test_logits_are_found_among_several_outputs_or_refused(model, batch):
    class Several(nn.Module):
        def __init__(self, order):
            super().__init__()
            self.model, self.order = model, order

        def forward(self, x):
            return self.order(self.model(x), self.model.stem(x).mean((2, 3)))

    expected = temper.FGSM(model)(*batch)
    for order in (lambda a, b: (a, b), lambda a, b: [b, a], lambda a, b: {"out": a, "other": b}):
        assert_alike(temper.FGSM(Several(order))(*batch), expected)
    with pytest.raises(temper.InputError, match="does not show what the logits are"):
        temper.FGSM(Several(lambda a, b: (b[:, :3], a)))(*batch)


def test_the_usual_calls_of_the_drop_ins(model, batch):
    images, labels = batch
    assert ours.PGD(model, eps=0, alpha=0)(*batch).equal(images)
    assert (ours.TPGD(model)(images) - images).abs().max() == pytest.approx(8 / 255, 1e-4)
    weak, strong = ours.FGSM(model, 1e-4), ours.PGD(model, 0.5, 0.1, random_start=False)
    broken = model.eval()(strong(*batch)).argmax(1) != labels
    found = ours.MultiAttack([weak, strong])(*batch)
    assert broken.any() and (model(found).argmax(1) != labels).equal(broken)
    accuracy, _, _ = strong.save([batch], "found.pt", return_verbose=True, save_predictions=True)
    assert accuracy == pytest.approx(100 * (~broken).double().mean())
    for package in (ours, torchattacks):
        assert next(iter(package.PGD.load("found.pt")))[0].equal(strong(*batch))
    with pytest.raises(ImportError, match=r"temper.fast\(model\)"):
        from temper.torchattacks import DeepFool  # noqa: F401, PLC0415

    suite = autoattack.AutoAttack(model, eps=0.5, version="plus", verbose=False, seed=0)
    suite.square.n_queries = suite.fab.n_iter = 5
    assert (
        suite.clean_accuracy(*batch) == temper.robustbench.utils.clean_accuracy(model, *batch) == 1
    )
    each = suite.run_standard_evaluation_individual(*batch)
    assert list(each) == suite.attacks_to_run and each["apgd-ce"].equal(suite.apgd.perturb(*batch))


def test_soft_labels_are_heeded_or_refused(model, batch):
    logits = torch.randn(12, 5)
    with pytest.raises(temper.InputError, match="would ignore soft labels"):
        temper.PGD(model, objective="kl")(batch[0], logits.softmax(1))
    with pytest.raises(temper.InputError, match="softmax of logits"):
        temper.PGD(model)(batch[0], logits)
    with pytest.raises(temper.InputError, match="eps=radii"):
        temper.PGD(model, torch.rand(12) / 10)(*batch)
