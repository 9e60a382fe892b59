"""temper.evaluate with attacks and examples of the user's own, and its tables."""

import html
import json
import subprocess
import sys
from pathlib import Path

import pytest
import temper
import torch
from networks import Net
from test_own_methods import environment
from torch.nn import functional
from torch.utils.data import TensorDataset

EPS = 0.05


def fgsm(model, images, labels, eps):
    images.requires_grad_()
    loss = functional.cross_entropy(model(images), labels)
    return images + eps * torch.autograd.grad(loss, images)[0].sign()


def contested(seed=0):
    """A model, and images of which FGSM breaks some."""
    torch.manual_seed(seed)
    model, images = (
        Net(),
        torch.rand(40, 3, 1, 1, generator=torch.manual_seed(0)).expand(-1, 3, 8, 8),
    )
    with torch.no_grad():
        for _ in range(30):
            logits = model(images)
        model.head.bias -= logits.mean(0)
    return model.eval(), images.contiguous(), model(images).argmax(1)


def survivors(model, images, labels):
    robust = model(fgsm(model, images.clone(), labels, EPS).clamp(0, 1)).argmax(1) == labels
    assert 0 < robust.sum() < len(labels)
    return robust.tolist()


def test_an_own_attack_is_projected_confirmed_and_named():
    model, *data = contested()

    def too_far(model, images, labels, eps):
        return fgsm(model, images, labels, 10 * eps)

    for attack in (fgsm, too_far):
        report = temper.evaluate(model, TensorDataset(*data), eps=EPS, attack=attack, batch_size=16)
        assert report.robust.tolist() == survivors(model, *data) and not report["standard"]
    both = temper.evaluate(model, TensorDataset(*data), eps=EPS, attack=[fgsm, "pgd"])
    assert [each["name"] for each in both["curve"][0]["attacks"]] == ["own-fgsm", "pgd"]
    with pytest.raises(temper.InputError, match="must give images of"):
        temper.evaluate(model, TensorDataset(*data), attack=lambda model, images, *_: images[0])


def test_a_changed_attack_is_not_resumed():
    model, *data = contested()

    def evaluate(share):
        attack = lambda model, images, labels, eps: fgsm(model, images, labels, share * eps)  # noqa: E731
        return temper.evaluate(model, TensorDataset(*data), attack=attack, output="e", resume=True)

    assert evaluate(0.1).robust_accuracy == evaluate(0.1).robust_accuracy
    with pytest.raises(temper.InputError, match="cannot resume.*code"):
        evaluate(1)


def test_examples_from_elsewhere_are_projected_and_must_be_in_order():
    model, images, labels = contested()
    order = labels.argsort()
    images, labels = images[order], labels[order]
    dataset, found = (
        TensorDataset(images, labels),
        fgsm(model, images.clone(), labels, 2 * EPS).detach(),
    )
    expected = survivors(model, images, labels)
    assert temper.evaluate(model, dataset, eps=EPS, adversarial=found).robust.tolist() == expected
    some = temper.evaluate(
        model, dataset, eps=EPS, adversarial=found.numpy(), limit=10, attack="fgsm"
    )
    assert some.robust.tolist() == [expected[index] for index in some.indices]
    for wrong, cause in [
        (found.flip(0), "in the order"),
        (found[:9], "9 adversarial"),
        (found * 4 - 2, "range from"),
    ]:
        with pytest.raises(temper.InputError, match=cause):
            temper.evaluate(model, dataset, eps=EPS, adversarial=wrong)


def test_a_table_over_seeds_has_the_mean_and_the_deviation_of_each_name():
    dataset = TensorDataset(*contested()[1:])
    reports = [
        temper.evaluate(contested(seed)[0], dataset, eps=[0.01, EPS], attack="fgsm", name=name)
        for seed, name in enumerate(["A & <b>", "A & <b>", "A & <b>", None, None])
    ]
    accuracies = 100 * torch.tensor([report.robust_accuracy for report in reports[:3]])
    table = temper.table(reports, over="seed")
    assert len(table.rows) == 4 and table.rows[1][:2] == ["A & <b>", "3"]
    assert table.rows[1][-1] == f"{accuracies.mean():.2f} ± {accuracies.std():.2f}"
    assert "A \\&" in table.to_latex() and "<b>" not in table._repr_html_()
    assert temper.table([report.folder for report in reports], over="seed").rows == table.rows
    drawing = temper.plot(reports, over="seed")._repr_svg_()
    assert (
        html.unescape(drawing).count("<b>") == 1
        and "<b>" not in drawing
        and drawing.startswith("<svg")
    )


ON_RANKS = """
import json, os
from test_own_attacks import *
temper._ranks.SECONDS_TO_WAIT = 10
rank, seen = int(os.environ["RANK"]), []
def counted(model, images, labels, eps):
    seen.append(len(images))
    return fgsm(model, images, labels, eps)
results = []
for seed in (0, rank, 0):
    model, *data = contested(seed)
    seen.clear()
    report = temper.evaluate(model, TensorDataset(*data), eps=EPS, attack=counted)
    results.append([sum(seen), report.robust.tolist() == survivors(model, *data)])
Path(f"{rank}.json").write_text(json.dumps(results))
"""


def test_ranks_share_the_same_call_and_make_other_calls_alone():
    Path("ranks.py").write_text(ON_RANKS)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*launch, "ranks.py"], env=environment(), check=True)
    for rank in (0, 1):
        assert json.loads(Path(f"{rank}.json").read_text()) == [[20, True], [40, True], [20, True]]


def leaves_a_hook(model, images, labels, eps):
    model.head.register_forward_hook(lambda _layer, _input, output: -output)
    return images


@pytest.mark.parametrize(
    "attack, cause",
    [
        (leaves_a_hook, "left the model changed"),
        (
            lambda model, images, *_: images + 0 * model.head.weight.data.neg_().sum(),
            "left the model",
        ),
        (lambda model, images, labels, eps: 255 * images, "values from"),
        (lambda model, images, labels, eps: eps * torch.randn_like(images).sign(), "the changes"),
        (temper.FGSM(torch.nn.Identity()), "attack=lambda model"),
    ],
)
def test_an_attack_whose_figure_would_mislead_is_refused(model, batch, attack, cause):
    with pytest.raises(temper.InputError, match=cause):
        temper.evaluate(model, torch.utils.data.TensorDataset(*batch), attack=attack)
