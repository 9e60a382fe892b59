"""Holds Temper's figures to plain PyTorch, for drawn models, datasets and ways of calling it.

`python/run python/tests/oracle.py --seed 1000 --minutes 60` is a long run. A failure prints the
smallest case that it has found.
"""

import argparse
import contextlib
import copy
import csv
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import temper
import torch
from oracle_cases import NAMES, Case, add_quirk, fitted_model, images_and_labels, stored
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

EPS = 0.03
RECIPE = """
device = "cpu"
data = {batch_size = 12, validation = 0, crop = 0, flip = false}
attack.steps = 1
optimizer = {epochs = 3, lr = 0.02}
evaluation.steps = 1
"""


def in_pytorch(module, images, labels):
    """The clean logits, FGSM's images, and the logits of those."""
    module = copy.deepcopy(module).eval()
    points = images.to(next(module.parameters()).dtype).requires_grad_()
    logits = module(points)
    (gradient,) = torch.autograd.grad(functional.cross_entropy(logits, labels), points)
    found = (points + EPS * gradient.sign()).clamp(0, 1).detach()
    return logits.detach(), found, module(found).detach()


def own_fgsm(model, images, labels, eps):
    points = images.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(functional.cross_entropy(model(points), labels), points)
    return (points + eps * gradient.sign()).clamp(0, 1).detach()


class PgdTraining(temper.Defense):
    def loss(self, model, batch, attack):
        return functional.cross_entropy(model(attack(batch.images, batch.labels)), batch.labels)


def state_of(module):
    return {
        "generators": (
            torch.get_rng_state().tolist(),
            random.getstate(),
            str(np.random.get_state()),
        ),
        "precision": (torch.get_float32_matmul_precision(), torch.backends.cudnn.deterministic),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "modes": [layer.training for layer in module.modules()],
        "tensors": [each.tolist() for each in module.state_dict().values()],
        "gradients": [each.grad is None for each in module.parameters()],
    }


@contextlib.contextmanager
def leaving_no_trace(module):
    before = state_of(module)
    yield
    changed = [key for key, value in state_of(module).items() if value != before[key]]
    assert not changed, f"the call has changed the {changed}"


class Trial:
    def __init__(self, case):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(case.seed)
        self.case = case
        self.images, self.labels = images_and_labels(case)
        self.module, self.net, self.model = fitted_model(case, self.images, self.labels)
        self.data, self.keywords, self.order = stored(case, self.images, self.labels)
        self.keywords |= {"eps": EPS, "attack": "fgsm", "limit": case.limit or None}
        Path("recipe.toml").write_text(RECIPE)
        if "folder" in case.storage and (case.names, case.outputs) == ("words", 1000):
            # Nothing tells which four of its classes these are.
            with expecting_refusal("labels"):
                temper.evaluate(self.model, self.data, **self.keywords)
            self.keywords["labels"] = "numbers"

    def check(self, report, module):
        """Each sample of the report has the label, the prediction and the verdict of PyTorch."""
        with open(report.folder / "samples.csv") as file:
            files = [row["file"] for row in csv.DictReader(file)]
        rows = (
            [int(Path(each).stem) for each in files]
            if files[0]
            else np.take(self.order, report.indices)
        )
        labels = self.labels[rows]
        assert len(set(rows)) == (self.case.limit or len(self.labels)), "other samples"
        assert len(labels.unique()) == len(self.labels.unique()), "a class is left out"
        assert report.labels.tolist() == labels.tolist(), "other labels"
        clean, _, attacked = in_pytorch(module, self.images[rows], labels)
        leads = [each.topk(2).values.diff().abs().squeeze(1) > 2e-3 for each in (clean, attacked)]
        clear = (leads[0] & leads[1]).numpy()
        assert (report.clean_predictions == clean.argmax(1).numpy())[clear].all(), "other classes"
        robust = (clean.argmax(1) == labels) & (attacked.argmax(1) == labels)
        assert (report.robust == robust.numpy())[clear].all(), "other verdicts"
        assert report.clean_accuracy == np.mean(report.clean_predictions == report.labels)
        assert report.robust_accuracy == report.robust.mean()
        return rows

    def evaluate(self):
        with leaving_no_trace(self.module):
            report = temper.evaluate(self.model, self.data, save_tensors=True, **self.keywords)
        rows = self.check(report, self.module)
        saved = saved_images(report)[torch.from_numpy(np.isnan(report.distances))]
        assert saved.float().allclose(self.images[rows][np.isnan(report.distances)], 0, 1e-6), (
            "other pixels"
        )
        if self.case.wrapper != "function":
            stated = "fp64" if self.case.dtype == torch.float64 else "fp32"
            assert report["precision"]["confirmation"] == stated, "another precision"
        if self.net.quirk.endswith("draw"):
            assert "draws" in str(report["run"]["devices"]), "a model that draws was replayed"

    def drop_in(self):
        with leaving_no_trace(self.module):
            found = temper.FGSM(self.model, EPS)(self.images, self.labels)
        self.check_images(found)

    def check_images(self, found):
        expected = in_pytorch(self.module, self.images, self.labels)[1]
        assert (found - expected).abs().gt(1e-5).float().mean() < 0.005, "other images"

    def fast(self):
        """A loop of one's own, on batches of two sizes."""
        images, modes = self.images.to(self.case.dtype), state_of(self.module)["modes"]
        with temper.fast(self.model if isinstance(self.model, nn.Module) else self.module) as fast:
            parts = zip(images.split(16), self.labels.split(16), strict=True)
            found = [own_fgsm(fast, *part, EPS) for part in parts]
        assert state_of(self.module)["modes"] == modes, "other modes"
        self.check_images(torch.cat(found))

    def objective(self):
        def fit(output, labels):
            return functional.cross_entropy(output, labels, reduction="none")

        with leaving_no_trace(self.module):
            found = temper.FGSM(self.model, EPS, objective=fit)(self.images, self.labels)
        self.check_images(found)

    def own_attack(self):
        def too_far(model, images, labels, eps):
            return own_fgsm(model, images, labels, 3 * eps)

        with leaving_no_trace(self.module):
            report = temper.evaluate(self.model, self.data, **self.keywords | {"attack": too_far})
        self.check(report, self.module)

    def given(self):
        first = temper.evaluate(self.model, self.data, **self.keywords)
        found = in_pytorch(self.module, self.images, self.labels)[1][self.check(first, self.module)]
        keywords = self.keywords | {"attack": None, "adversarial": found}
        self.check(temper.evaluate(self.model, self.data, **keywords), self.module)

    def defense(self):
        """A Defense and an optimizer of the user's train as the built-in ones do."""
        self.module.float()
        theirs = self.trained(self.module, check=False)[0].metrics
        own = {
            "defense": PgdTraining(),
            "optimizer": lambda p: torch.optim.SGD(p, 0.02, 0.9, 0, 5e-4),
        }
        ours = self.trained(self.module, own)[0].metrics
        assert abs(ours[0]["train_loss"] / theirs[0]["train_loss"] - 1) < 0.01, "another loss"

    def loss(self):
        """After some steps of training, the module is the one that its weights say."""
        optimizer = torch.optim.SGD(self.module.train().parameters(), 0.1)
        for _ in range(2):
            temper.trades_loss(
                self.module, self.images, self.labels, optimizer, perturb_steps=1
            ).backward()
            optimizer.step()
        fresh = copy.deepcopy(self.module).train()
        images = self.images.to(self.case.dtype)
        assert self.module.eval()(images).allclose(fresh.eval()(images)), "a stale layer"

    def negated(self):
        other = copy.deepcopy(self.module).eval()
        return lambda batch: -other(batch.to(self.case.dtype))

    def resume(self):
        temper.evaluate(self.model, self.data, output="out", **self.keywords)
        self.check(
            temper.evaluate(self.model, self.data, output="out", resume=True, **self.keywords),
            self.module,
        )
        with expecting_refusal("resume", "do not show how"):
            temper.evaluate(self.negated(), self.data, output="out", resume=True, **self.keywords)

    def state(self):
        def run(model):
            attack = temper.autoattack.AutoAttack(
                model, eps=EPS, seed=0, verbose=False, version="custom", attacks_to_run=["apgd-ce"]
            )
            attack.apgd.n_iter, attack.apgd.n_restarts = 3, 1
            return attack.run_standard_evaluation(self.images, self.labels, state_path="state")

        negated = self.negated()
        assert run(negated).equal(run(negated))
        with expecting_refusal("model"):
            run(lambda batch: -negated(batch))

    def trained(self, model=None, parts=None, check=True, **settings):
        """Trains on the data, and holds the run's figures and its loaded model to PyTorch."""
        own = {"test_dataset": TensorDataset(self.images, self.labels)}
        if isinstance(self.data, str):
            own, settings["data.path"] = {}, self.data
            settings |= self.keywords.get("settings", {})
        else:
            own["dataset"] = self.data
        with leaving_no_trace(self.module):
            run = temper.train("recipe.toml", model=model, settings=settings, **own, **parts or {})
        loaded = run.load_model("last")
        if not check:
            return run, loaded
        if self.case.storage in ("folders", "list"):
            # Training has sorted their names as text.
            names = NAMES[self.case.names]
            self.labels = torch.tensor([sorted(names).index(name) for name in names])[self.labels]
        if own:
            right = in_pytorch(loaded, self.images, self.labels)[0].argmax(1) == self.labels
            assert f"{right.double().mean():.2%}" in run.table.splitlines()[-1], (
                "another test figure"
            )
        self.check(temper.evaluate(loaded, self.data, **self.keywords), loaded)
        return run, loaded

    def train(self):
        self.module.float()
        _, loaded = self.trained(self.module, **{"model.mean": 0.45, "model.std": 0.25})
        seen = []
        inner = next(each for each in loaded.modules() if type(each) is type(self.net))
        inner.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
        loaded(self.images)
        assert seen[0].allclose((self.images - 0.45) / 0.25, atol=1e-5), "not normalised once"

    def built_in(self):
        arch = {"linear": "small-cnn-4", "batch_norm": "preact-resnet-8-4"}.get(
            self.case.body, "resnet-8-4"
        )
        run, loaded = self.trained(**{"model.arch": arch, "model.mean": 0.45, "model.std": 0.25})
        self.check(
            temper.evaluate(run.folder / "last.safetensors", self.data, **self.keywords), loaded
        )
        last = [each for each in loaded.modules() if isinstance(each, nn.Linear)][-1]
        last.register_forward_hook(lambda _layer, _inputs, output: 0 * output)
        assert not loaded(self.images).any(), "a hook is ignored"

    def exported(self):
        # An export holds neither Python's own code nor a hook on the gradient.
        self.net.quirk = "scale" if self.net.quirk == "scale" else "none"
        if self.case.quirk == "gradient_hook":
            self.net.body._forward_hooks.clear()
        module = copy.deepcopy(self.module).float().train().eval()
        module(self.images)
        torch.export.save(torch.export.export(module, (self.images[:2].clone(),)), "model.pt2")
        return module

    def export(self):
        module = self.exported()
        own = (
            {"mean": 0.45, "std": 0.25}
            if self.case.wrapper == "normalize"
            else {"no_normalize": True}
        )
        self.check(temper.evaluate("model.pt2", self.data, **own, **self.keywords), module)

    def program(self):
        if not isinstance(self.data, str):
            return self.export()
        module = self.exported()
        words = [
            "model.pt2",
            "--no-normalize",
            f"--data={self.data}",
            f"--eps={EPS}",
            "--attack=fgsm",
            "--output=out",
            "--device=cpu",
        ]
        given = {key: self.keywords.get(key) for key in ("limit", "labels")}
        words += [f"--{key}={value}" for key, value in given.items() if value]
        words += [
            f"--set={key}={value}" for key, value in self.keywords.get("settings", {}).items()
        ]
        done = subprocess.run(
            [sys.executable, "-m", "temper", "eval-robust", *words], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return self.check(temper.Report("out"), module)


def saved_images(report):
    return load_file(report.folder / "adversarial.safetensors")["images"]


@contextlib.contextmanager
def expecting_refusal(*causes):
    try:
        yield
    except temper.InputError as error:
        assert any(cause in str(error) for cause in causes), error
    else:
        raise AssertionError(f"no refusal that says: {causes[0]}")


def fault_in(case):
    """What goes wrong with the case; empty if nothing does."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            trial = Trial(case)
            if case.earlier_door != "none":
                getattr(trial, case.earlier_door)()
            # Temper cannot see the modules that a function calls.
            if (case.wrapper, case.quirk) != ("function", "assigns"):
                add_quirk(trial.net, case.quirk)
            getattr(trial, case.door)()
        except Exception as error:
            # A few images, or a model that a quirk has weakened, need not show its numbers.
            is_open = "do not show how" in str(error)
            if is_open and (case.limit or case.quirk in ("hook", "scale")):
                return ""
            return f"{type(error).__name__}: {error}"
    return ""


def smallest(case):
    for each in fields(Case)[1:]:
        simpler = replace(case, **{each.name: each.default})
        if simpler != case and fault_in(simpler):
            return smallest(simpler)
    return case


def complaint(case):
    """Empty unless the case fails."""
    if not fault_in(case):
        return ""
    case = smallest(case)
    own = {
        each.name: getattr(case, each.name)
        for each in fields(case)
        if getattr(case, each.name) != each.default
    }
    return f"{own}: {fault_in(case)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1000, help="that of the first case")
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()
    end, faults = time.monotonic() + 60 * arguments.minutes, 0
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # the engine's progress
    for count in itertools.count(1):
        if text := complaint(Case.drawn(arguments.seed + count - 1)):
            faults += 1
            print(text, flush=True)
        if time.monotonic() > end:
            print(f"{faults} of {count} cases fail")
            return faults > 0


if __name__ == "__main__":
    sys.exit(main())
