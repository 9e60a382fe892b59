"""The labels, the pixels and the choice of samples are the user's."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import temper
import torch
from networks import Net
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

LOOKS = np.random.default_rng(0).integers(0, 2, (1000, 8, 8, 3), np.uint8) * 255
FIRST_IDS = ["n01440764", "n01443537", "n01484850", "n01491361"]
CLEAN = {"eps": 0, "attack": "fgsm"}


def matcher(classes):
    """Gives the class k to the image LOOKS[k]."""
    weight = (torch.tensor(LOOKS[:classes]).permute(0, 3, 1, 2).flatten(1) / 127.5 - 1) / 20
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, classes))
    model[1].weight.data, model[1].bias.data = weight, -weight.sum(1) / 2
    return model.eval()


def save(file, pixels):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, "PNG")


def labels_of(model, data, **keywords):
    return temper.evaluate(model, data, **CLEAN, **keywords).labels.tolist()


@pytest.mark.parametrize(
    "header, line",
    [
        ("", "{0}.png {0}"),
        ("filename,label\r\n", "{0}.png,{0}\r"),
        ('"","file","class"\n', '"7{0}","{0}.png","{0}"'),
        ("label;image\n", "{0};{0}.png"),
        ("id,label\n", "{0},{0}.0"),
        ("", "{0}.png,class {0}"),
        ("ImageId,PredictionString\n", "{0},{1} 85 1 499 272 "),
        ("", "{0}.png\t{1}\t0\t32\t44\t62"),
        ("ImageId,URL,x1,TrueLabel,TargetClass,Title\n", '{0},u.jpg,0.1,{2},9,"a, ""b""\nc"'),
    ],
)
def test_label_files_open_as_they_are_published(header, line):
    for label in range(4):
        save(f"val/images/{label}.png", LOOKS[label])
    order = [2, 0, 3, 1]
    rows = (line.format(label, FIRST_IDS[label], label + 1) + "\n" for label in order)
    Path("labels.csv").write_text(header + "".join(rows))
    model = matcher(4 if "class {" in line else 1000)
    report = temper.evaluate(model, "val", **CLEAN, settings={"data.list": "labels.csv"})
    assert (report.labels.tolist(), report.clean_accuracy, report.warnings) == (order, 1, [])


def test_tiny_imagenet_has_its_labelled_images_beside_a_test_folder():
    for label, name in enumerate(FIRST_IDS):
        for place in (f"train/{name}/images/a", f"val/images/val_{label}", f"test/images/{label}"):
            save(f"tiny/{place}.JPEG", LOOKS[label])
    Path("val.txt").write_text("".join(f"val_{i}.JPEG\t{FIRST_IDS[i]}\t0\t3\n" for i in (3, 1)))
    assert labels_of(matcher(4), "tiny", settings={"data.list": "val.txt"}) == [3, 1]


def test_a_lists_numbers_are_not_taken_for_the_names_of_folders():
    for label in range(4):
        save(f"val/{label + 1}/a.png", LOOKS[label])
    Path("list").write_text("".join(f"{label + 1}/a.png {label}\n" for label in range(4)))
    assert labels_of(matcher(10), "val", settings={"data.list": "list"}) == [0, 1, 2, 3]


def test_numbered_folders_follow_the_model_or_the_key():
    as_text = sorted(range(12), key=str)
    for label in range(12):
        save(f"by-value/{label}/a.png", LOOKS[label])
        save(f"as-text/{as_text[label]}/a.png", LOOKS[label])
        save(f"unclear/{label}/a.png", LOOKS[0])
    for folder in ("by-value", "as-text"):
        assert temper.evaluate(matcher(12), folder, **CLEAN).clean_accuracy == 1
    with pytest.raises(temper.InputError, match="data.class_order"):
        labels_of(matcher(12), "unclear")
    assert labels_of(matcher(12), "unclear", settings={"data.class_order": "number"}) == as_text


def test_a_datasets_labels_are_renumbered_only_when_asked():
    for label in (1, 3):
        for copy in range(3):
            save(f"val/{FIRST_IDS[label]}/{copy}.png", LOOKS[label])
    model, dataset = matcher(1000), ImageFolder("val", ToTensor())
    with pytest.raises(temper.InputError, match='set labels to "names"'):
        labels_of(model, dataset)
    assert labels_of(model, dataset, labels="names") == [1, 1, 1, 3, 3, 3]
    assert labels_of(model, dataset, labels="numbers") == [0, 0, 0, 1, 1, 1]


def test_wordnet_folders_follow_a_model_that_was_fine_tuned_on_them():
    for label, name in enumerate(FIRST_IDS[2:]):
        for copy in range(2):
            save(f"val/{name}/{copy}.png", LOOKS[label])
    assert labels_of(matcher(1000), "val") == [0, 1, 0, 1]
    with pytest.raises(temper.InputError, match="do not show how it numbers them"):
        labels_of(matcher(1000), "val", limit=2)


def test_a_model_may_choose_among_the_classes_that_are_present():
    for label in (1, 3):
        save(f"val/{FIRST_IDS[label]}/a.png", LOOKS[label])
    model = matcher(1000)
    model[1].bias.data[7] = 100
    assert temper.evaluate(model, "val", **CLEAN).clean_accuracy == 0
    report = temper.evaluate(model, "val", among="present", eps=0.01, attack="pgd")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 1)


def test_imagenet_a_follows_its_protocol():
    timm = pytest.importorskip("timm")
    listed = Path(timm.__file__).parent / "data/_info"
    every, own = (
        (listed / f"imagenet_{part}synsets.txt").read_text().split() for part in ("", "a_")
    )
    for name in own:
        save(f"val/{name}/a.png", LOOKS[every.index(name)])
    model = matcher(1000)
    model[1].bias.data[0] = 100
    assert temper.evaluate(model, "val", **CLEAN, limit=50).clean_accuracy == 1
    assert temper.evaluate(model, "val", **CLEAN, among="all").clean_accuracy == 0


def test_a_limit_takes_a_sorted_dataset_in_proportion():
    labels = [0] * 30 + [1] * 10 + [2] * 20
    np.savez("sorted.npz", x=LOOKS[labels], y=labels)
    report = temper.evaluate(matcher(3), "sorted.npz", **CLEAN, limit=6)
    assert (
        report.indices.tolist()
        == temper.Report(report.folder).indices.tolist()
        == [0, 1, 2, 30, 40, 41]
    )


def test_a_test_set_that_lacks_a_class_is_named(recipe):
    for label, name in enumerate(["ant", "bee", "cod"]):
        for place in ("train", "val")[: 1 if name == "bee" else 2]:
            save(f"{place}/{name}/a.png", LOOKS[label])
    train, test = (ImageFolder(place, ToTensor()) for place in ("train", "val"))
    with pytest.raises(temper.InputError, match="2 classes, but the model has 3"):
        labels_of(Net(3), torch.utils.data.Subset(test, [0, 1]))
    with pytest.raises(temper.InputError, match="'cod' the labels 1 and 2"):
        labels_of(Net(3), train + test)
    with pytest.raises(temper.InputError, match="'cod' the label 1, which is 'bee'"):
        temper.train(recipe, model=Net(3), dataset=train, test_dataset=test)


class Colour(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((1, 3, 1, 1), 0.5))
        self.net = Net(2)

    def forward(self, images):
        return self.net(images - self.mean)


@pytest.mark.parametrize("model", [Colour, lambda: Net(2)])
def test_a_colour_model_gets_grey_files_in_colour(model):
    for label in range(2):
        save(f"val/{'ab'[label]}/a.png", LOOKS[label, :, :, 0])
    assert temper.evaluate(model(), "val", **CLEAN)["read"]["shape"] == [3, 8, 8]


@pytest.mark.parametrize("sizing", [{}, {"data.center_crop": 8}])
def test_twelve_bits_in_sixteen_need_a_word(sizing):
    for name in "ab":
        save(f"val/{name}/a.png", np.full((8, 8), 4095 if name == "a" else 819, np.uint16))
    with pytest.raises(temper.InputError, match="no value above 4095.*data.bits"):
        labels_of(Net(2), "val", settings=sizing)
    report = temper.evaluate(
        Net(2), "val", **CLEAN, save_tensors=True, settings=sizing | {"data.bits": 12}
    )
    images = load_file(report.folder / "adversarial.safetensors")["images"]
    assert images.mean((1, 2, 3)).tolist() == pytest.approx([1, 0.2])


@pytest.mark.parametrize("name, cause", [("val.tar", "is a link"), ("val.tar.gz", "is compressed")])
def test_a_shard_that_cannot_be_read_whole_says_why(name, cause):
    Path("shards").mkdir()
    with tarfile.open(f"shards/{name}", "w:gz" if name.endswith("gz") else "w") as shard:
        label, link = tarfile.TarInfo("a.cls"), tarfile.TarInfo("a.png")
        label.size, link.type, link.linkname = 1, tarfile.SYMTYPE, "elsewhere.png"
        shard.addfile(label, io.BytesIO(b"0"))
        shard.addfile(link)
    with pytest.raises(temper.InputError, match=cause):
        labels_of(Net(2), "shards")
