"""Runs the manual's Python, with what a reader has at hand, but small."""

import inspect
import re
import sys
from collections import OrderedDict
from pathlib import Path

import pytest
import temper
import torch
from temper._pretrained import robustbench_zoo
from torch import nn
from torch.utils.data import TensorDataset

ROOT = Path(__file__).parents[1]
# .ci/tutorial.sh follows the tutorial at full size.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/tutorial.md"})]
RECIPE = """
data = {path = "data", batch_size = 10, validation = 0}
attack.steps = 1
optimizer.epochs = 1
evaluation.steps = 1
"""
MINE = """
import temper
from torch import nn

def Net(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(3072, classes))

class Mine(temper.Defense):
    def __init__(self, beta=1.0):
        super().__init__()
        self.beta = beta

    def loss(self, model, batch, attack):
        logits = model(attack(batch.images, batch.labels))
        return self.beta * nn.functional.cross_entropy(logits, batch.labels)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture
def at_hand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    rows = torch.randint(256, (10, 3073), dtype=torch.uint8)
    rows[:, 0] = torch.arange(10)
    Path("data").mkdir()
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        Path(f"data/{name}.bin").write_bytes(rows.numpy().tobytes())
    Path("recipe.toml").write_text(RECIPE)
    Path("recipes").symlink_to(ROOT / "recipes")
    layers = OrderedDict(layer3=nn.Conv2d(3, 4, 8, 8), flat=nn.Flatten(), head=nn.Linear(64, 10))
    model = nn.Sequential(layers)
    images, labels = rows[:, 1:].view(-1, 3, 32, 32) / 255, rows[:, 0].long()
    dataset = TensorDataset(images, labels)
    return {
        **dict(torch=torch, temper=temper, F=nn.functional, model=model),
        **dict(images=images, labels=labels, optimizer=torch.optim.SGD(model.parameters(), 0.1)),
        **dict(dataset=dataset, train_set=dataset, test_set=dataset),
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_of_a_page_runs(page, at_hand):
    temper.train("recipe.toml", output="runs/trades", settings={"model.arch": "wrn-10-1"})
    before = dict(at_hand)
    with robustbench_zoo("the manual"):
        for block in blocks(page, "python"):
            exec(block, at_hand)
    assert at_hand.keys() - before.keys() - {"__builtins__"}
    if "adversarial" in at_hand and at_hand["images"] is before["images"]:
        assert 0 < (at_hand["adversarial"] - before["images"]).abs().max() < 8.001 / 255


def test_the_recipe_with_python_code_trains(at_hand):
    Path("mine.py").write_text(MINE)
    (block,) = blocks(ROOT / "docs/python.md", "toml")
    Path("recipe.toml").write_text(RECIPE + block)
    assert len(temper.train("recipe.toml").metrics) == 1
    del sys.modules["mine"]  # another test has a module of that name


@pytest.mark.parametrize(
    "name", ["fast", "train", "evaluate", "load_model", "table", "plot", "PGD"]
)
def test_the_reference_has_every_keyword(name):
    text = (ROOT / "docs/python-reference.md").read_text()
    for keyword in inspect.signature(getattr(temper, name)).parameters:
        assert re.search(rf"[`( ]{keyword}[`=,)]", text), keyword
