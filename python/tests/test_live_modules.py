import contextlib
import gc
import os
import signal
import threading
import weakref

import pytest
import temper
import torch
from networks import Net, state_of


def steady(model, **options):
    return temper.PGD(model, steps=3, alpha=3 / 255, random_start=False, **options)


def agree(first, second):
    return (first - second).abs().gt(1e-6).float().mean() < 0.01


@pytest.mark.parametrize(
    "context",
    [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
)
@pytest.mark.parametrize("batch_statistics", [False, True])
def test_an_attack_leaves_no_trace(model, batch, context, batch_statistics):
    def count(layer, _inputs):
        layer.calls = layer.calls + 1

    model.register_buffer("calls", torch.zeros(()))
    model.register_forward_pre_hook(count)
    model.block.eval()
    model(batch[0]).sum().backward()
    earlier = model(batch[0]).sum()
    before = state_of(model), torch.get_rng_state().tolist()
    attack = steady(model)
    attack.set_model_training_mode(True, batch_statistics)
    with context():
        assert not attack(*batch).equal(batch[0])
    assert (state_of(model), torch.get_rng_state().tolist()) == before
    earlier.backward()


def flip_gradient(_layer, _inputs, output):
    if output.requires_grad:
        output.register_hook(torch.neg)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "scale", -1.0),
        lambda model: model.head.weight.data.neg_(),
        lambda model: model.stem.register_forward_hook(lambda _l, _i, output: -output),
        lambda model: model.stem.register_forward_hook(flip_gradient),
        lambda model: model.head.register_full_backward_hook(lambda _l, inputs, _o: (-inputs[0],)),
    ],
)
def test_a_change_is_never_answered_from_an_old_recording(model, batch, change):
    attack = steady(model)
    before = attack(*batch)
    change(model)
    after = attack(*batch)
    assert not agree(after, before)
    assert agree(after, steady(model, fast_path=False)(*batch))


class Quantise(torch.autograd.Function):
    fails = False

    @staticmethod
    def forward(_context, images):
        return (images * 16).round() / 16

    @staticmethod
    def backward(_context, gradient):
        if Quantise.fails:
            raise ZeroDivisionError("in backward")
        return gradient


def test_a_custom_backward_is_used_and_its_exception_comes_through(model, batch, monkeypatch):
    images, labels = batch
    model.eval().register_forward_pre_hook(lambda _layer, inputs: Quantise.apply(inputs[0]))
    point = images.clone().requires_grad_()
    torch.nn.functional.cross_entropy(model(point), labels).backward()
    assert agree(temper.FGSM(model)(*batch), (images + 8 / 255 * point.grad.sign()).clamp(0, 1))
    monkeypatch.setattr(Quantise, "fails", True)
    with pytest.raises(ZeroDivisionError, match="in backward"):
        temper.FGSM(model)(*batch)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_keeps_its_type_and_traceback(model, batch, error):
    def faulty_hook(*_):
        if error is KeyboardInterrupt:
            handle.remove()  # Ctrl-C comes only once
        raise error

    handle = model.head.register_forward_hook(faulty_hook)
    before = state_of(model)
    with pytest.raises(error) as caught:
        steady(model)(*batch)
    assert caught.traceback[-1].name == "faulty_hook"
    assert state_of(model) == before


@pytest.mark.parametrize("attack", [temper.PGD, temper.APGD])
def test_other_threads_run_and_ctrl_c_ends_the_fast_path(model, batch, attack):
    endless = attack(model, eps=1e-6, steps=10**5)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless(*batch)
    assert model.training


def test_wrappers_and_methods_are_guarded_too(model, batch):
    expected, before = steady(model)(*batch), state_of(model)
    scripted = [torch.jit.script(model)] if hasattr(torch.jit, "script") else []  # gone in 2.16
    for wrapped in (torch.compile(model, backend="eager"), *scripted, model.forward):
        assert agree(steady(wrapped)(*batch), expected)
    assert state_of(model) == before


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_model_keeps_its_type(model, batch, dtype):
    found = steady(model.to(dtype))(*batch)
    assert model.head.weight.dtype == dtype
    assert found.dtype == torch.float32
    assert (found - batch[0]).abs().max() == pytest.approx(8 / 255, abs=1e-6)


def test_an_attacked_model_can_be_freed(batch):
    model = Net()
    steady(model)(*batch)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_the_guard_restores_modes_and_statistics(model, batch):
    model.block.eval()
    before = state_of(model)
    with temper.BnStateGuard(model, batch_statistics=True) as guarded:
        guarded(batch[0])
        assert (model.stem[1].training, model.block[1].training) == (True, False)
        assert state_of(model)[0] != before[0]
    assert state_of(model) == before


def test_an_attack_is_the_same_after_it_has_made_room_for_a_training_pass():
    nn = torch.nn
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 12_000), nn.ReLU(), nn.Linear(12_000, 5))
    images, labels = torch.rand(64, 3, 8, 8), torch.arange(64) % 5
    kept = steady(model.eval())(images, labels)
    assert all(steady(model.train())(images, labels).equal(kept) for _ in range(2))


def test_a_module_without_an_eval_mode_is_refused(model, batch):
    modules = [torch.export.export(model.eval(), (batch[0],)).module()]
    if hasattr(torch.jit, "freeze"):  # gone in 2.16
        modules.append(torch.jit.freeze(torch.jit.trace(model, batch[0])))
    for module in modules:
        with pytest.raises(temper.InputError, match="open the file with temper.load_model"):
            steady(module)(*batch)
