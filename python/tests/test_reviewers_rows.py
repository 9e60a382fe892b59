"""Other norms, least distances, corruptions and SVHN, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.io
import temper
import torch
from temper import autoattack

CORRUPTIONS = [
    *(f"{kind}_noise" for kind in ("gaussian", "shot", "impulse")),
    *(f"{kind}_blur" for kind in ("defocus", "glass", "motion", "zoom")),
    *("snow", "frost", "fog", "brightness", "contrast"),
    *("elastic_transform", "pixelate", "jpeg_compression"),
]


@pytest.fixture
def linear():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 10))


def predicted(model, pixels):
    """For N×H×W×C bytes, in NumPy."""
    weight, bias = (part.detach().numpy() for part in model.parameters())
    rows = pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1) / 255
    return (rows @ weight.T + bias).argmax(1)


@pytest.mark.parametrize(
    ("make", "flags", "order"),
    [
        (lambda net: temper.FMN(net, "L1", 50), {"attack": "fmn", "norm": "l1"}, 1),
        (lambda net: temper.DDN(net, 50), {"attack": "ddn", "norm": "l2"}, 2),
        (lambda net: temper.SigmaZero(net, 50), {"norm": "l0"}, 0),
        (lambda net: temper.CarliniWagner(net, steps=50), {"attack": "cw", "norm": "l2"}, 2),
        (lambda net: temper.RayS(net, 50), {"attack": "rays"}, torch.inf),
    ],
)
def test_a_minimum_norm_attack_gives_the_distances_of_an_evaluation(linear, make, flags, order):
    images = torch.randint(256, (6, 3, 4, 4)) / 255
    labels = linear(images).argmax(1)
    labels[0] = (labels[0] + 1) % 10
    found = make(linear)(images, labels)
    assert (linear(found).argmax(1) != labels).all()
    dataset = torch.utils.data.TensorDataset(images, labels)
    report = temper.evaluate(linear, dataset, steps=50, **flags)
    distances = (found - images).flatten(1).norm(order, dim=1)
    assert report.distances == pytest.approx(distances.numpy(), rel=0.01)
    assert report.distances[0] == 0
    assert report["distances"]["median"] == pytest.approx(np.median(report.distances))


def test_the_drop_ins_attack_in_l1_and_an_evaluation_gives_the_union(linear):
    images = torch.randint(256, (6, 3, 4, 4)) / 255
    labels = linear(images).argmax(1)
    suite = autoattack.AutoAttack(linear, norm="L1", eps=6, verbose=False)
    assert (suite.apgd.n_restarts, suite.apgd_targeted.n_target_classes) == (5, 5)
    for found in (
        suite.run_standard_evaluation(images, labels),
        temper.AutoAttack(linear, "L1", 6)(images, labels),
        temper.MM3(linear, "L1", 6)(images, labels),
        temper.CW(linear, c=10, steps=100)(images, labels),
    ):
        assert (linear(found).argmax(1) != labels).all()
        assert (found - images).abs().flatten(1).sum(1).max() <= 6.001
    dataset = torch.utils.data.TensorDataset(images, labels)
    report = temper.evaluate(linear, dataset, norm=["linf", "l1"], eps=[0.01, 0.3], attack="mm3")
    parts = [temper.Report(report.folder / norm).robust for norm in ("linf", "l1")]
    assert (report.robust == parts[0] & parts[1]).all()
    assert report.robust_accuracy == report.robust.mean() > 0


def test_robustbenchs_benchmark_gives_the_clean_and_the_corrupted_accuracy(tmp_path):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10))
    pixels = np.random.default_rng(0).integers(256, size=(10, 32, 32, 3), dtype=np.uint8)
    labels = predicted(model, pixels).astype(np.uint8)
    (tmp_path / "data/CIFAR-10-C").mkdir(parents=True)
    rows = np.column_stack([labels, pixels.transpose(0, 3, 1, 2).reshape(10, -1)])
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        rows.tofile(f"data/{name}.bin")
    np.save("data/CIFAR-10-C/labels.npy", np.tile(labels, 5))
    for name in CORRUPTIONS:
        np.save(f"data/CIFAR-10-C/{name}.npy", np.concatenate([pixels] * 4 + [255 - pixels]))
    inverted = (predicted(model, 255 - pixels) == labels)[:8].mean()
    assert inverted < 1
    assert temper.robustbench.benchmark(model, 8, threat_model="corruptions") == pytest.approx(
        (1, (4 + inverted) / 5)
    )


def test_the_corruption_figure_is_numpys_and_a_bad_file_is_named(linear, tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(16, 5 * 40, 4, 4, 3), dtype=np.uint8)
    labels = np.tile(predicted(linear, pixels[0, :40]), 5)
    labels[39::40] = 9
    folder = tmp_path / "CIFAR-10-C"
    folder.mkdir()
    np.save(folder / "labels.npy", labels.astype(np.uint8))
    for name, images in zip([*CORRUPTIONS, "spatter"], pixels, strict=True):
        np.save(folder / f"{name}.npy", images)
    correct = np.array([predicted(linear, images) == labels for images in pixels[:15]])
    for limit in (40, 7):
        cells = correct.reshape(15, 5, 40)[:, :, :limit].mean(2)
        report = temper.evaluate(linear, corruptions=folder, limit=limit)
        assert [row["name"] for row in report["corruptions"]] == CORRUPTIONS
        assert [row["by_severity"] for row in report["corruptions"]] == pytest.approx(cells)
        assert report.robust_accuracy == pytest.approx(cells.mean())

    fog = folder / "fog.npy"
    for spoil, cause in [
        (lambda: fog.write_bytes(fog.read_bytes()[:-9]), "cut short"),
        (lambda: np.save(fog, pixels[0, :100]), "has 100 images"),
        (fog.unlink, "No such file"),
    ]:
        spoil()
        with pytest.raises(temper.InputError, match=f"fog.npy.*{cause}"):
            temper.evaluate(linear, corruptions=folder)


@pytest.mark.parametrize(("compressed", "kind"), [(True, np.uint8), (False, np.float64)])
def test_svhn_is_read_with_ten_as_zero(linear, tmp_path, compressed, kind):
    pixels = np.random.default_rng(0).integers(256, size=(20, 4, 4, 3), dtype=np.uint8)
    digits = np.arange(20) % 10 + 1
    arrays = {"X": pixels.transpose(1, 2, 3, 0), "y": digits[:, None].astype(kind), "note": "text"}
    file = tmp_path / "test_32x32.mat"
    scipy.io.savemat(file, arrays, do_compression=compressed)
    report = temper.evaluate(linear, tmp_path, attack="fgsm")
    assert report["data"]["name"] == "svhn"
    assert (report.labels == digits % 10).all()
    assert (report.clean_predictions == predicted(linear, pixels)).all()
    file.write_bytes(file.read_bytes()[:400])
    with pytest.raises(temper.InputError, match=r"test_32x32\.mat.*cut short"):
        temper.evaluate(linear, tmp_path, attack="fgsm")
