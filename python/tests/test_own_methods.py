"""temper.Defense, torch.optim, callbacks and random transforms in temper.train."""

import copy
import os
import random
import runpy
import subprocess
import sys
import traceback
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import temper
import torch
from networks import Net, stripes
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler

EXAMPLES = Path(__file__).parents[1] / "examples"


class Trades(temper.Defense):
    def __init__(self, beta: float = 6.0):
        super().__init__()
        self.beta = beta

    def loss(self, model, batch, attack):
        adversarial = attack(batch.images, batch.labels, "kl")
        clean = model(batch.images).log_softmax(1)
        shifted = model(adversarial).log_softmax(1)
        drift = functional.kl_div(shifted, clean, reduction="batchmean", log_target=True)
        return functional.nll_loss(clean, batch.labels) + self.beta * drift, {"kl": drift}


class WithHead(temper.Defense):
    """With a head, a memory for each sample, a counter, and a buffer that it assigns anew."""

    def __init__(self, weight=0.5):
        super().__init__()
        self.weight, self.head, self.calls = weight, nn.Linear(8, 3), 0
        self.register_buffer("memory", torch.zeros(60, 3))
        self.register_buffer("scale", torch.ones(()))

    def loss(self, model, batch, attack):
        adversarial = attack(batch.images, batch.labels)
        logits = model(adversarial)
        side = self.head(model.stem(adversarial).mean((2, 3)))
        loss = functional.cross_entropy(logits, batch.labels)
        loss = loss + self.weight * self.scale * functional.cross_entropy(side, batch.labels)
        loss = loss + functional.mse_loss(logits, self.memory[batch.index]) / (10 + self.calls)
        self.memory[batch.index] = logits.detach()
        self.scale, self.calls = self.scale * 0.99, self.calls + 1
        return loss


class Sam(torch.optim.Optimizer):
    """Sharpness-aware minimisation, in its usual form around another optimizer."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.base = torch.optim.SGD(self.param_groups, lr, 0.9)
        self.param_groups = self.base.param_groups

    @torch.no_grad()
    def step(self, closure=None):
        shifts = [(p, 0.05 * p.grad) for p in self.param_groups[0]["params"]]
        for weight, shift in shifts:
            weight.data += shift
        self.zero_grad()
        torch.enable_grad()(closure)()
        for weight, shift in shifts:
            weight.data -= shift
        self.base.step()


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        image, label = self.clean[index]
        return (image + 0.1 * torch.rand_like(image)).clamp(0, 1), label

    clean = stripes(60)


def seeded(kind, *arguments):
    torch.manual_seed(0)
    return kind(*arguments)


def train(recipe, output, epochs=2, settings=None, **more):
    settings = {"optimizer.epochs": epochs} | (settings or {})
    return temper.train(
        recipe, output=output, settings=settings, **{"model": seeded(Net, 3)} | more
    )


def tensors_of(folder):
    files = [Path(folder, name) for name in ("last.safetensors", "defense.safetensors")]
    return torch.cat([t.flatten() for f in files if f.exists() for t in load_file(f).values()])


def fail_at(step):
    def callback(event):
        if event.step == step:
            raise OSError("the log is full")

    return callback


# An attack amplifies the rounding of earlier updates, so an epoch has one update or none.
@pytest.mark.parametrize("epoch", [{"data.batch_size": 50}, {"optimizer.lr": 1e-30}])
@pytest.mark.parametrize("model", [None, "own"])
def test_trades_as_a_defense_makes_the_built_in_update(recipe, model, epoch):
    more = {} if model else {"model": None}
    settings = epoch | {"threat.eps": 0.3, "threat.ramp_epochs": 1.5}

    def losses(output, **others):
        events = []
        train(recipe, output, 1, callbacks=[events.append], **more, **others)
        return [event.metrics[key] for event in events[:3] for key in ("train_loss", "kl")]

    built_in = losses("theirs", settings=settings | {"defense.name": "trades", "defense.beta": 3})
    assert losses("own", defense=Trades(beta=3), settings=settings) == pytest.approx(built_in, 1e-4)
    torch.testing.assert_close(tensors_of("own"), tensors_of("theirs"), rtol=0, atol=1e-5)


def test_arguments_are_keys_that_are_stored_swept_and_shown(recipe):
    runs = [
        train(recipe, f"{beta}-{seed}", 1, {"seed": seed, "defense.beta": beta}, defense=Trades(1))
        for beta in ("2", 3)
        for seed in (0, 1)
    ]
    assert runs[0].defense.beta == 2 and "beta = 2\n" in Path("2-0/recipe.toml").read_text()
    labels = ["Trades, defense.beta = 2", "Trades, defense.beta = 3"]
    for results in (runs, [run.folder for run in runs]):
        assert [(row[0], row[2]) for row in temper.table(results).rows[1:]] == [
            (each, "2") for each in labels
        ]
    assert temper.plot(runs, over="seed").svg.count(labels[0]) == 1
    with pytest.raises(temper.InputError, match="no argument 'bta'.*beta"):
        train(recipe, "typo", settings={"defense.bta": 1}, defense=Trades)
    with pytest.raises(temper.InputError, match="'defense.beta' is 5, but 2"):
        train(recipe, "2-0", defense=Trades(5), resume=True)

    flags = ["--set=defense.name=python", "--set=defense.code=test_own_methods:Trades"]
    flags += ["--set=optimizer.epochs=1", "--set=output=sweep", "--sweep=defense.beta=1,1/2"]
    table = subprocess.check_output(
        [sys.executable, "-m", "temper", "train-robust", recipe, *flags],
        env=environment(),
        text=True,
    )
    assert "defense.beta = 0.5" in table and "defense.beta = 1 " in table


def environment():
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}


PARTS = {
    "head": lambda: {"defense": seeded(WithHead)},
    "scheduler": lambda: {
        "optimizer": lambda parameters: torch.optim.Adam(parameters, 0.01),
        "scheduler": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=15),
    },
    "closure": lambda: {
        "optimizer": lambda parameters: Sam(parameters, 0.05),
        "defense": seeded(WithHead),
    },
    "lbfgs": lambda: {"optimizer": lambda parameters: torch.optim.LBFGS(parameters, 0.05, 2)},
    "random transforms": lambda: {"dataset": Noisy()},
    "compiled": lambda: {
        "model": torch.compile(seeded(Net, 3), backend="eager"),
        "defense": Trades(),
    },
}


@pytest.mark.parametrize("parts", PARTS)
def test_a_run_that_a_callback_has_ended_resumes_bit_for_bit(recipe, parts):
    train(recipe, "whole", 3, **PARTS[parts]())
    with pytest.raises(OSError, match="log is full") as raised:
        train(recipe, "cut", 3, callbacks=[fail_at(7)], **PARTS[parts]())
    assert traceback.extract_tb(raised.tb)[-1].name == "callback"
    steps = []
    train(
        recipe,
        "cut",
        3,
        resume=True,
        callbacks=[lambda event: steps.append(event.step)],
        **PARTS[parts](),
    )
    assert steps[0] == 8 and tensors_of("cut").equal(tensors_of("whole"))


ON_RANKS = """
import os, signal, sys
from test_own_methods import *
def kill(event):
    if event.step == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
settings = {"batch_norm.sync": True, "data.batch_size": 7}
defense = seeded(WithHead)
train("recipe.toml", sys.argv[1], 2, settings, defense=defense, resume=True, callbacks=[kill])
"""


def test_a_head_gives_one_process_weights_on_two_ranks_and_outlives_a_kill(recipe):
    def on_two_ranks(*arguments):
        launch = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--nproc-per-node=2",
        ]
        return subprocess.run([*launch, "ranks.py", *arguments], env=environment()).returncode

    Path("ranks.py").write_text(ON_RANKS)
    # The last batch has one image, and so leaves a rank without any.
    given = seeded(WithHead)
    alone = train(recipe, "alone", 2, {"data.batch_size": 7}, defense=given)
    assert given.calls == 0 and alone.defense.calls == 16
    assert not alone.defense.head.weight.allclose(given.head.weight, atol=1e-3)
    assert on_two_ranks("two", "0") == 0 and on_two_ranks("killed", "11") != 0
    assert on_two_ranks("killed", "0") == 0
    assert tensors_of("killed").equal(tensors_of("two"))
    assert tensors_of("two").allclose(tensors_of("alone"), atol=2e-3)


@pytest.mark.parametrize("make", [lambda p: Sam(p, 0.05), lambda p: torch.optim.RMSprop(p, 0.01)])
def test_optimizers_and_schedulers_take_a_plain_loops_steps(recipe, make):
    batches = []

    def loss(model, images, labels, attack):
        batches.append((images, labels))
        return functional.cross_entropy(model(images), labels)

    def halving(optimizer):
        return lr_scheduler.StepLR(optimizer, 1, 0.5)

    model = seeded(
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.Tanh(), nn.Linear(8, 3))
    )
    plain, events = copy.deepcopy(model), []
    optimizer = make(list(plain.parameters()))
    scheduler = halving(optimizer)

    def follow(event):
        events.append(event)
        if event.kind == "epoch":
            return scheduler.step()

        def closure():
            optimizer.zero_grad()
            value = functional.cross_entropy(plain(batches[-1][0]), batches[-1][1])
            value.backward()
            return value.item()

        assert event.metrics["train_loss"] == pytest.approx(closure(), 1e-3)
        optimizer.step(closure)

    run = train(
        recipe,
        "run",
        model=model,
        defense=loss,
        optimizer=make,
        scheduler=halving,
        callbacks=[follow],
    )
    for ours, theirs in zip(run.load_model("last").parameters(), plain.parameters(), strict=True):
        assert ours.allclose(theirs, atol=1e-4)
    assert [(e.kind, e.epoch, e.step) for e in events[4:7]] == [
        ("step", 1, 5),
        ("epoch", 1, 5),
        ("step", 2, 6),
    ]
    assert events[-1].metrics["robust_accuracy"] == run.metrics[-1]["robust_accuracy"]
    with pytest.raises(temper.InputError, match="optimizer.scheduler"):
        train(recipe, "run", 3, model=model, defense=loss, optimizer=make, resume=True)


def test_an_optimizer_of_other_parameters_or_an_ignored_key_is_refused(recipe):
    model = Net(3)
    for optimizer, settings, cause in [
        (torch.optim.SGD(model.parameters(), 0.1), {}, "a function that makes one"),
        (lambda _: torch.optim.SGD(model.parameters(), 0.1), {}, "other parameters"),
        (
            lambda parameters: torch.optim.SGD(parameters, 0.1),
            {"optimizer.lr": 0.2},
            "would be ignored",
        ),
    ]:
        with pytest.raises(temper.InputError, match=cause):
            train(recipe, "run", 1, settings, model=model, optimizer=optimizer)


def test_a_faulty_objective_in_a_loss_keeps_the_users_frames_and_the_run(recipe):
    class Faulty(temper.Defense):
        def loss(self, model, batch, attack):
            scale = torch.nan if faulty and batch.step == 7 else 1
            found = attack(batch.images, objective=lambda output, _: output[:, 0] * scale)
            return functional.cross_entropy(model(found), batch.labels)

    faulty = True
    with pytest.raises(temper.InputError, match="gives NaN") as raised:
        train(recipe, "run", defense=Faulty())
    assert "loss" in [
        frame.name for frame in traceback.extract_tb(raised.tb) if frame.filename == __file__
    ]
    faulty = False
    assert len(train(recipe, "run", defense=Faulty(), resume=True).metrics) == 2


def test_random_transforms_draw_anew_in_each_epoch_and_only_in_training(recipe):
    seen = {}

    class Watching(Trades):
        def loss(self, model, batch, attack):
            seen.update(
                {(batch.epoch, int(i)): x for i, x in zip(batch.index, batch.images, strict=True)}
            )
            return super().loss(model, batch, attack)

    before = torch.manual_seed(0).get_state()
    temper.train(recipe, defense=Watching(), dataset=Noisy(), settings={"optimizer.epochs": 2})
    assert torch.get_rng_state().equal(before)
    index = max(index for _, index in seen)
    noise = [seen[epoch, index] - Noisy.clean[index][0] for epoch in (1, 2)]
    assert not noise[0].equal(noise[1]) and all(
        0 <= each.min() < each.max() <= 0.1001 for each in noise
    )
    with pytest.raises(temper.InputError, match="only a training set"):
        temper.evaluate(Net(3), Noisy())


def test_the_examples_distil_a_teacher_and_harden_an_encoder_without_labels(recipe):
    pytest.importorskip("timm")
    rslad, fare = (runpy.run_path(str(EXAMPLES / name)) for name in ("rslad.py", "fare.py"))
    teacher = train(recipe, "teacher", 8, model=None).load_model()
    student = train(recipe, "student", 8, defense=rslad["Rslad"](teacher))
    assert student.metrics[-1]["robust_accuracy"] >= 0.9
    assert all(map(torch.equal, student.defense.teacher.parameters(), teacher.parameters()))

    encoder = seeded(
        lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 16))
    )
    images = torch.rand(64, 3, 1, 1).expand(-1, 3, 8, 8)
    settings = {
        "optimizer.lr": 3e-3,
        "optimizer.epochs": 10,
        "data.batch_size": 16,
        "threat.eps": 0.1,
        "attack.step_size": 0.03,
        "data.crop": 0,
    }
    run = temper.train(
        EXAMPLES / "fare.toml",
        model=encoder,
        defense=fare["Fare"](encoder),
        dataset=images,
        settings=settings,
    )

    def drift(model):
        originals = encoder(images).detach()
        found = temper.APGD(model, eps=0.1, objective=fare["distance"])(images, originals)
        return fare["distance"](model(found), originals).mean()

    assert drift(run.load_model("last")) < drift(encoder) / 2
    for name in ("rslad.py", "fare.py"):
        assert len((EXAMPLES / name).read_text().splitlines()) < 60


class WithState(temper.Defense):
    def __init__(self):
        super().__init__()
        self.mean, self.counts, self.recent = np.float64(1), np.ones(3), deque([1.0], 3)
        self.draws = torch.Generator().manual_seed(0)
        self.own, self.other = random.Random(0), np.random.default_rng(0)
        self.meter, self.options = SimpleNamespace(calls=0), SimpleNamespace(scale=1)

    def loss(self, model, batch, attack):
        drawn = (
            torch.rand((), generator=self.draws).item() + self.own.random() + self.other.random()
        )
        self.recent.append(drawn)
        self.counts[batch.step % 3] += 0.1
        self.mean = np.mean([self.mean, *self.recent, *self.counts])
        self.meter.calls += 1
        return self.mean * functional.cross_entropy(model(batch.images), batch.labels)


def test_a_resume_keeps_arrays_and_generators_and_names_what_it_loses(recipe, capfd):
    train(recipe, "whole", 2, defense=WithState())
    with pytest.raises(OSError):
        train(recipe, "cut", 2, defense=WithState(), callbacks=[fail_at(7)])
    train(recipe, "cut", 2, defense=WithState(), resume=True)
    assert tensors_of("cut").equal(tensors_of("whole"))
    notices = capfd.readouterr().err
    assert "'meter' had changed" in notices and "'options'" not in notices


def test_an_error_in_a_backward_pass_reaches_the_caller(recipe):
    class Faulty(temper.Defense):
        def loss(self, model, batch, attack):
            logits = model(batch.images)
            logits.register_hook(lambda gradient: {}["my bug"])
            return functional.cross_entropy(logits, batch.labels)

    with pytest.raises(KeyError, match="my bug"):
        train(recipe, "faulty", 1, model=seeded(Net, 3), defense=Faulty())
