"""How `evaluate` and `train` take their objects, and what they leave behind."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
import temper
import torch
from networks import Net, stripes
from safetensors.torch import load_file
from temper import _datasets
from torch import nn
from torch.utils.data import TensorDataset


class Lead(nn.Module):
    """Class 1 leads by the first pixel less a half, so that is each image's radius."""

    def forward(self, images):
        lead = images[:, 0, 0, 0] - 0.5
        return torch.stack([0 * lead, lead], 1)


def with_radii(radii):
    images = (0.5 + torch.as_tensor(radii)).view(-1, 1, 1, 1).repeat(1, 1, 2, 2)
    return TensorDataset(images, torch.ones(len(images), dtype=torch.long))


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
def test_floats_are_taken_as_they_are_in_memory_and_on_demand(kept_bytes, monkeypatch):
    monkeypatch.setattr(_datasets, "MOST_KEPT_BYTES", kept_bytes)
    # All of these would round to one level.
    dataset = with_radii(torch.arange(1, 11) / 4000)
    report = temper.evaluate(Lead(), dataset, eps=0.0011, attack="fgsm")
    assert report.robust.tolist() == [False] * 4 + [True] * 6


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
def test_8_bit_images_are_the_same_data_in_any_type(kept_bytes, monkeypatch):
    monkeypatch.setattr(_datasets, "MOST_KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(_datasets, "VALUES_AT_ONCE", 1)
    levels = torch.tensor([0, 1, 200, 255]).view(-1, 1, 1, 1).repeat(1, 1, 2, 2)
    hashes = {
        temper.evaluate(Lead(), TensorDataset(images, torch.ones(4)), attack="fgsm")["data"][
            "sha256"
        ]
        for images in (levels.byte(), levels, levels.float(), levels / 255, levels.double() / 255)
    }
    assert len(hashes) == 1


def test_two_threads_evaluate_two_datasets_at_once():
    both_are_attacking = Barrier(2, timeout=60)

    def robust_of(radii):
        met = []

        def model(images):
            # Only the attack itself has all of the images, and a gradient to take.
            if images.requires_grad and len(images) == len(radii) and not met:
                met.append(both_are_attacking.wait())
            return Lead()(images)

        settings = {"attack.fast_path": False}
        report = temper.evaluate(
            model, with_radii(radii), eps=0.1, attack="fgsm", settings=settings
        )
        return report.robust.sum(), len(met)

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(robust_of, ([0.05, 0.2] * 10, [0.3, 0.2, 0.01] * 10)))
    assert found == [(10, 1), (20, 1)]


def test_keywords_are_typed_values_and_give_the_report_that_is_stored(recipe):
    run = temper.train(
        recipe,
        settings={
            "optimizer.epochs": np.int64(1),
            "model.mean": (0.4,),
            "model.std": torch.tensor([0.3]),
        },
    )
    report = temper.evaluate(
        run.folder,
        eps=["2/255", np.float64(0.05)],
        attack=["fgsm", "pgd"],
        steps=3,
        min_robust="0%",
    )
    assert report["settings"]["eps"] == [2 / 255, 0.05]
    assert report["curve"][0]["attacks"][1]["options"]["steps"] == 3
    stored = json.loads((report.folder / "report.json").read_text())
    assert all(report[key] == value for key, value in stored.items())
    assert temper.Report(report.folder).robust.tolist() == report.robust.tolist()
    with pytest.raises(TypeError, match="epsilon"):
        temper.evaluate(run.folder, epsilon=0.1)
    with pytest.raises(temper.InputError, match="'steps' is 2.5, but needs a whole number"):
        temper.evaluate(run.folder, attack="pgd", steps=2.5)


def test_the_calls_leave_the_generator_and_weights_are_an_ordinary_state_dict(recipe):
    model, dataset = nn.Sequential(nn.Dropout(0.1), Net(3)), stripes(30)
    before = torch.get_rng_state()
    run = temper.train(recipe, model=model, dataset=dataset, settings={"optimizer.epochs": 1})
    trained = run.load_model("last")
    temper.evaluate(trained, dataset, attack="fgsm")
    assert torch.get_rng_state().equal(before)

    model.load_state_dict(load_file(run.folder / "last.safetensors"), strict=True)
    assert model.eval()(dataset.tensors[0]).equal(trained(dataset.tensors[0]))
