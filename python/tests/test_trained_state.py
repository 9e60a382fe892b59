"""Training keeps all of a module's state, and tells one run from another."""

import functools
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import temper
import torch
from networks import Net, adversarial_loss, state_of, stripes
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

ONCE = {"optimizer.epochs": 1}


class Centred(Net):
    """Assigns its statistic anew, ties two layers, and has a mask that is not saved."""

    def __init__(self):
        super().__init__(3)
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]), persistent=False)
        self.again = self.head

    def forward(self, images):
        if self.training:
            self.centre = self.centre.lerp(images.mean().detach(), 0.1)
        return super().forward(images - self.centre) + self.mask[0]


def test_assigned_buffers_and_foreign_draws_resume_exactly(recipe):
    def loss(model, images, labels, attack):
        share = np.random.beta(1, 1) * random.random()
        return functional.cross_entropy(model(images.lerp(attack(images, labels), share)), labels)

    model = Centred()
    for output, epochs in (("whole", 2), ("cut", 1), ("cut", 2)):
        np.random.rand()
        own = {"optimizer.epochs": epochs, "averaging.decay": 0.5}
        run = temper.train(
            recipe, model=model, defense=loss, output=output, resume=True, settings=own
        )
    assert Path("whole/last.safetensors").read_bytes() == Path("cut/last.safetensors").read_bytes()
    model.load_state_dict(load_file("cut/last.safetensors"))
    assert model.centre > 0.2 and run.load_model("last").centre == model.centre


def test_state_outside_the_weights_is_refused_only_if_it_counts(recipe):
    class Counting(Net):
        steps = 0

        def forward(self, images):
            self.steps += self.training
            return super().forward(images) * (min(1, self.steps / 4) if self.warms_up else 1)

    Counting.warms_up = False
    temper.train(recipe, model=Counting(3), settings=ONCE)
    Counting.warms_up = True
    with pytest.raises(temper.InputError, match="attribute steps"):
        temper.train(recipe, model=Counting(3), settings=ONCE)


def test_a_pretrained_part_trains_and_a_patched_forward_moves_the_copy(recipe):
    model = nn.Sequential(Net(3).eval())
    plain = model.forward
    model.forward = lambda images: plain(images) / 2
    before = state_of(model)
    trained = temper.train(recipe, model=model, settings=ONCE).load_model()
    assert state_of(model) == before
    assert trained[0].stem[1].num_batches_tracked == 5


def test_attacks_inside_a_loss_move_no_statistic(recipe):
    def loss(model, images, labels, attack):
        with temper.BnStateGuard(model) as guarded:
            guarded(images)
        return functional.cross_entropy(model(temper.PGD(model, steps=2)(images, labels)), labels)

    with torch.no_grad():
        run = temper.train(recipe, model=Net(3), defense=loss, settings=ONCE)
    assert run.load_model().stem[1].num_batches_tracked == 5


def test_a_loss_may_need_its_batch_size_and_have_a_generator_and_attack_a_part(recipe):
    def hardest(model, images, labels, attack):
        losses = functional.cross_entropy(model(images), labels, reduction="none").view(2, 5)
        return losses.max() + adversarial_loss(model, images[:3], labels[:3], attack)

    def drawing(model, images, labels, attack):
        return np.random.default_rng().random() * adversarial_loss(model, images, labels, attack)

    model = Net(3)
    prune.l1_unstructured(model.head, "weight", 0.5)
    for loss in (hardest, drawing) * 2:
        temper.train(
            recipe, model=model, defense=loss, output=loss.__name__, resume=True, settings=ONCE
        )


def weighted_loss(model, images, labels, attack, weight):
    return functional.cross_entropy(model(images), labels) + weight * adversarial_loss(
        model, images, labels, attack
    )


def test_another_loss_or_model_is_another_run(recipe):
    def train(output, weight=5, activation=nn.ReLU, seed=0):
        model = nn.Sequential(nn.Flatten(), nn.Linear(192, 8), activation(), nn.Linear(8, 3))
        loss = functools.partial(weighted_loss, weight=weight)
        temper.train(
            recipe,
            model=model,
            defense=loss,
            output=output,
            resume=True,
            settings=ONCE | {"seed": seed},
        )

    train("first")
    train("first")
    with pytest.raises(temper.InputError, match="the loss computes something else"):
        train("first", weight=6)
    with pytest.raises(temper.InputError, match="the model computes something else"):
        train("first", activation=nn.Tanh)
    with pytest.raises(temper.InputError, match="the model computes something else"):
        train("first", activation=lambda: nn.Sequential(nn.ReLU(), nn.Dropout()))
    train("second", seed=1)
    train("tanh", activation=nn.Tanh)
    words = ["train-robust", "--table", "first", "second", "tanh", "--format=csv"]
    table = subprocess.run([sys.executable, "-m", "temper", *words], capture_output=True, text=True)
    assert [row.split('"given",')[1][0] for row in table.stdout.splitlines()[1:]] == ["2", "1"]


def test_streamed_files_are_known_by_their_contents(recipe):
    def write(index, level):
        Path(f"data/{'ab'[index % 2]}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), level).save(f"data/{'ab'[index % 2]}/{index:03}.bmp")

    def train(path):
        own = {"data.path": path, "data.stream": True, "defense.name": "standard"}
        temper.train(recipe, output="run", resume=True, settings=ONCE | own)

    for index in range(200):
        write(index, index)
    Path("data/a/empty.png").touch()
    with pytest.raises(temper.InputError, match="empty.png"):
        train("data")
    Path("data/a/empty.png").unlink()
    train("data")
    train(shutil.copytree("data", "copy", copy_function=shutil.copy))
    write(101, 0)
    with pytest.raises(temper.InputError, match="image files are not those"):
        train("data")


def test_a_runs_evaluation_is_of_its_weights_and_outlives_a_resume(recipe):
    own = ONCE | {"evaluation.final": "fgsm", "evaluation.final_limit": 5}
    temper.train(recipe, output="run", settings=own)
    temper.evaluate("run", attack="pgd", output="run/evaluation", overwrite=True)
    temper.train(recipe, output="run", resume=True, settings=own)
    assert temper.Report("run/evaluation")["samples"] == 30
    with pytest.raises(temper.InputError, match="must be True or False"):
        temper.train(recipe, output="run", overwrite="False")
    temper.train(recipe, output="run", overwrite=True, settings=ONCE)
    assert not Path("run/evaluation").exists()
    assert temper.Report("run/evaluation-2")["samples"] == 30


RANKS = f"""
import os, signal, temper, torch
from networks import Net, adversarial_loss

class Centred(Net):
    def forward(self, images):
        if self.training:
            seen.append(self.centre.item())
            self.centre.lerp_(images.mean().detach(), 0.5)
        return super().forward(images - self.centre)

def loss(*arguments):
    if len(seen) == 3 and os.environ["RANK"] == "0":
        signal.raise_signal({signal.SIGINT})
    return adversarial_loss(*arguments)

seen, model = [], Centred(3)
model.register_buffer("centre", torch.zeros(()))
try:
    temper.train("recipe.toml", model=model, defense=loss, output="run")
except KeyboardInterrupt:
    os.write(1, f"{{seen}}\\n".encode())
torch.manual_seed(0)
temper.evaluate(Net(3), "stripes.npz", attack="fgsm", output="out")
"""


def test_ranks_share_buffers_stop_together_and_evaluate_into_one_folder(recipe):
    shutil.copy(Path(__file__).with_name("networks.py"), ".")
    Path("script.py").write_text(RANKS)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *local, "script.py"], capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert first == second and Path("run/state.safetensors").exists()
    assert temper.Report("out")["samples"] == len(stripes(30))
