"""Certification by randomised smoothing, and the defenses that train for it."""

import csv
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import temper
import torch
from networks import stripes
from scipy.stats import beta, binom, norm
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

SIGMA = 0.25


def plane():
    """Gives class 1 where the 16 pixels' mean is above a half."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 2))
    with torch.no_grad():
        model[1].weight.copy_(torch.tensor([[0.0], [0.25]]))
        model[1].bias.copy_(torch.tensor([0, -2.0]))
    return model


def at_distances(distances):
    pixels = 0.5 + torch.as_tensor(distances).float().view(-1, 1, 1, 1).expand(-1, 1, 4, 4) / 4
    return TensorDataset(pixels.clone(), torch.ones(len(pixels), dtype=torch.long))


def certify(distances, model=None, **keywords):
    keywords = {"certify": "smoothing", "sigma": SIGMA} | keywords
    return temper.evaluate(model or plane(), at_distances(distances), **keywords)


def columns(report, *names):
    with open(report.folder / "samples.csv") as file:
        rows = list(csv.DictReader(file))
    return [np.array([float(row[name]) for row in rows]) for name in names]


@pytest.mark.parametrize("draws, alpha", [(100, 0.001), (1000, 0.05), (100_000, 0.001)])
def test_the_bounds_are_scipys(draws, alpha):
    report = certify(np.linspace(-0.1, 1.5, 17), draws=draws, alpha=alpha, batch_size=5000)
    votes, counted, radii = columns(report, "votes", "draws", "certified_radius")
    right = report.clean_predictions == 1
    assert (counted == draws * right).all() and not right[0] and votes[-1] == draws
    expected = SIGMA * norm.ppf(beta.ppf(alpha, votes[right], draws - votes[right] + 1)).clip(0)
    assert radii[right] == pytest.approx(expected, rel=1e-8, abs=1e-9)
    assert (radii == report.certified_radii).all() and not radii[~right].any()
    assert report["certification"]["abstentions"] == (expected == 0).sum()
    for point in report["curve"]:
        assert point["certified"]["correct"] == (radii > point["eps"]).sum() <= point["correct"]


def test_the_radius_approaches_a_planes_distance_from_below():
    gaps = [0.3 - certify([0.3] * 20, draws=n).certified_radii for n in (100, 2000, 40_000)]
    assert all((gap > 0).all() for gap in gaps)
    assert gaps[0].mean() > 3 * gaps[1].mean() > 9 * gaps[2].mean() and gaps[2].max() < 0.015


@pytest.mark.parametrize("all_draws", [True, False])
def test_a_radius_is_too_large_no_more_often_than_alpha(all_draws):
    options = {"draws": 1600, "alpha": 0.2, "eps": 0.3, "steps": 1, "all_draws": all_draws}
    too_large = (certify([0.3] * 600, batch_size=2000, **options).certified_radii > 0.3).sum()
    assert binom.ppf(1e-3, 600, 0.17 if all_draws else 0.1) < too_large <= binom.ppf(0.99, 600, 0.2)


@pytest.mark.parametrize("name, scale", [("l2", 1), ("linf", 4)])
def test_both_bounds_meet_on_a_plane_in_few_draws(name, scale):
    distances = [-0.2, 0.1, 0.2, 0.3, 0.4, 0.6, 0.9]
    report = certify(distances, norm=name, eps=[0.25 / scale, 0.5 / scale])
    for point, count in zip(report["curve"], (4, 2), strict=True):
        assert point["certified"]["correct"] == point["correct"] == count
    assert report.certified_accuracy == 2 / 7 and report["certification"]["mean_draws"] < 5000
    assert (report.certified_radii[1:] < np.array(distances[1:]) / scale).all()


def test_it_is_the_smoothed_classifier_that_is_judged():
    class Spiked(nn.Module):
        """Wrong on the clean images alone, where all pixels are equal."""

        def __init__(self):
            super().__init__()
            self.plane = plane()

        def forward(self, images):
            return self.plane(images) * (images.flatten(1).std(1, keepdim=True) - 0.01).tanh()

    report = certify([0.6, 0.7], Spiked(), eps=0.25)
    assert report.clean_accuracy == report.certified_accuracy == report.robust_accuracy == 1
    assert "not the base model's" in repr(report) and "0.001" in repr(report)
    plain = temper.evaluate(Spiked(), at_distances([0.6, 0.7]), norm="l2", eps=0.25, attack="pgd")
    assert plain.clean_accuracy == 0
    table = str(temper.table([temper.Report(report.folder), plain]))
    assert "certified at L2 0.25" in table and "sigma" in table
    seeds = [certify([0.3, 0.6], draws=500, seed=seed) for seed in (0, 1)]
    assert "smoothing's sigma" in str(temper.table(seeds))
    for drawn in (temper.plot([report]), temper.plot(seeds, over="seed")):
        assert "under attack" in drawn._repr_svg_() and "certified" in drawn._repr_svg_()


class Around(nn.Module):
    def __init__(self, prepare):
        super().__init__()
        self.plane, self.prepare = plane(), prepare

    def forward(self, images):
        return self.plane(self.prepare(images))


def test_a_model_that_draws_once_for_a_batch_gets_no_false_certificate():
    shifted = Around(lambda images: images + (0.2 if torch.rand(()) < 0.5 else -0.2))
    report = certify([0.05] * 12, shifted, draws=200, eps=0.1, steps=1)
    assert report.certified_radii.max() < 0.05


def test_a_branch_on_the_batch_that_only_noise_takes_is_refused():
    guarded = Around(lambda images: images / 255 if images.max() > 1.3 else images)
    with pytest.raises(temper.InputError, match="under noise.* rest of the batch"):
        certify([0.3, 0.5], guarded, eps=0.1)


def test_a_radius_is_around_the_grey_image_that_a_colour_model_gets():
    colour = nn.Sequential(nn.Conv2d(3, 1, 1, bias=False), plane())
    nn.init.constant_(colour[0].weight, 1 / 3)
    torch.export.save(torch.export.export(colour, (torch.rand(4, 3, 4, 4),)), "colour.pt2")
    report = certify([0.3, 0.3], "colour.pt2", no_normalize=True, draws=4000)
    assert (report.certified_radii > 0.25).all() and (report.certified_radii < 0.3).all()


def test_nan_is_a_lost_vote():
    class Failing(nn.Module):
        def forward(self, images):
            lead = (images[:, 0, 0, :1] - 0.5).sqrt()
            return torch.cat([0 * lead, 1 + lead], 1)

    report = certify([-1.0, 1.0], Failing(), draws=20_000)
    assert report.clean_predictions.tolist() == [-1, 1]
    assert 0.23 < report.certified_radii[1] < 0.25


def test_batch_size_ranks_and_a_resume_change_nothing(recipe):
    settings = {"defense.name": "gaussian-noise", "defense.sigma": 0.3, "optimizer.epochs": 3}
    run = temper.train(recipe, output="run", settings=settings)
    options = {"certify": "smoothing", "draws": 500, "eps": [0.2, 0.5], "steps": 2, "limit": 8}
    whole = temper.evaluate(run.folder, **options)
    assert whole["settings"]["smoothing"]["sigma"] == 0.3 and whole.certified_radii.any()
    flags = "--certify=smoothing --draws=500 --eps=0.2,0.5 --steps=2 --limit=8 --device=cpu"
    command = [sys.executable, "-m", "temper", "eval-robust", "run", *flags.split()]
    command += ["--output=two", "--resume"]
    subprocess.run([*command, "--nproc=2", "--batch-size=37"], check=True)
    Path("two/report.json").unlink()
    subprocess.run(command, check=True)
    other = temper.Report("two")
    assert (other.certified_radii == whole.certified_radii).all()
    assert other["curve"] == whole["curve"]
    with pytest.raises(temper.InputError, match="sigma"):
        temper.evaluate(run.folder, output="two", resume=True, sigma=0.4, **options)


def test_an_interrupted_certification_goes_on():
    class Interrupted(nn.Module):
        passes, limit = 0, math.inf

        def __init__(self):
            super().__init__()
            self.plane = plane()

        def forward(self, images):
            Interrupted.passes += 1
            if Interrupted.passes > Interrupted.limit:
                os.kill(os.getpid(), 2)
                Interrupted.limit = math.inf
            return self.plane(images.clone() if images.sum() > 0 else images)

    distances, options = np.linspace(0.3, 0.6, 20), {"draws": 25_000, "eps": 0.1, "all_draws": True}
    whole = certify(distances, Interrupted(), **options)
    passes = Interrupted.passes
    Interrupted.limit = 1.7 * passes
    with pytest.raises(KeyboardInterrupt):
        certify(distances, Interrupted(), output="cut", **options)
    Interrupted.passes = 0
    resumed = certify(distances, Interrupted(), output="cut", resume=True, **options)
    assert Interrupted.passes < passes / 2
    assert (resumed.certified_radii == whole.certified_radii).all()


def test_a_radius_beyond_the_draws_names_the_draws_that_it_needs():
    with pytest.raises(
        temper.InputError, match=r"0\.6158 at most; L2 0.7 needs at least 2701 draws"
    ):
        certify([2.0], draws=1000, eps=0.7, all_draws=True)
    assert certify([2.0], draws=2701, eps=0.7, all_draws=True).certified_accuracy == 1
    with pytest.raises(temper.InputError, match="at least 3242 draws"):
        certify([2.0], draws=100, eps=0.7)
    assert certify([2.0], draws=3242, eps=0.7).certified_accuracy == 1


@pytest.mark.parametrize(
    "keywords, cause",
    [
        ({"sigma": 0}, "sigma"),
        ({"sigma": -1}, "sigma"),
        ({"min_robust": 0.5}, "needs the epsilon"),
        ({"sigma": None}, "needs sigma"),
        ({"certify": None}, "requires certify"),
        ({"attack": "pgd"}, "excludes attack"),
        ({"norm": "l1", "eps": 0.1}, "smoothing"),
        ({"model": nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False), plane())}, "batch"),
    ],
)
def test_what_cannot_be_certified_is_refused(keywords, cause):
    with pytest.raises(temper.InputError, match=cause):
        certify([0.3, 0.5], **keywords)


def test_the_gate_judges_the_certified_accuracy():
    with pytest.raises(temper.ThresholdMissed, match="certified accuracy is 0") as missed:
        certify([0.35], draws=100, eps=0.3, min_robust=0.5)
    assert missed.value.report.robust_accuracy == 1


@pytest.mark.parametrize("name", ["gaussian-noise", "consistency", "smooth-adv"])
def test_a_defenses_loss_is_its_papers(recipe, name):
    class Watched(nn.Sequential):
        def forward(self, images):
            if self.training and torch.is_grad_enabled():
                seen.append(images.detach().clone())
            return super().forward(images)

    seen, losses = [], []
    model = Watched(nn.Flatten(), nn.Linear(192, 8), nn.Tanh(), nn.Linear(8, 3))
    image, label = (each[1:2] for each in stripes(3).tensors)
    copies = {} if name == "gaussian-noise" else {"defense.copies": 3}

    def first_step(name, more):
        settings = {"defense.name": name, "data.validation": 0, "optimizer.epochs": 1} | copies
        settings |= {"threat.norm": "l2", "threat.eps": 0.5, "evaluation.limit": 0} | more
        dataset = TensorDataset(image.repeat(10, 1, 1, 1), label.repeat(10))
        dataset.classes = ["a", "b", "c"]
        note = [lambda event: losses.append(event.metrics["train_loss"])]
        temper.train(recipe, model=model, dataset=dataset, settings=settings, callbacks=note)
        return seen[-1].view(-1, 10, 3, 8, 8), losses[-1]

    noisy, loss = first_step(name, {})
    logits = model(noisy.flatten(0, 1)).view(-1, 10, 3)
    expected = functional.cross_entropy(logits.flatten(0, 1), label.repeat(10 * len(logits)))
    if name == "consistency":
        mean = logits.softmax(2).mean(0)
        drifts = [functional.kl_div(e.log_softmax(1), mean, reduction="batchmean") for e in logits]
        expected += 10 * sum(drifts) / 3 - 0.5 * (mean * mean.log()).sum(1).mean()
    assert loss == pytest.approx(expected.item(), rel=1e-5)

    noise = (first_step("consistency", {})[0] if name == "smooth-adv" else noisy) - image
    assert noise.std().item() == pytest.approx(0.25, rel=0.05) and noisy.min() < -0.1
    assert not noise[0, 0].allclose(noise[0, 1]) and len(noise) == (3 if copies else 1)
    if name == "smooth-adv":
        point = image.repeat(10, 1, 1, 1)
        for _ in range(10):
            chances = model((point.requires_grad_() + noise).flatten(0, 1)).softmax(1)
            loss = -chances[:, label].view(3, 10).mean(0).log().sum()
            (gradient,) = torch.autograd.grad(loss, point)
            step = 0.1 * functional.normalize(gradient.flatten(1)).view_as(point)
            point = (image + (point.detach() + step - image).renorm(2, 0, 0.5)).clamp(0, 1)
        assert (noisy - noise - point).abs().max() < 1e-4
