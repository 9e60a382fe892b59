"""temper.fast gives plain autograd's gradients, by the fast path where it can."""

import copy
import pickle
import threading

import pytest
import temper
import torch
import torchattacks
from networks import Net, Transformer, state_of
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Counted(Net):
    """Counts the passes that run its own code, where no attribute shows it."""

    passes = []

    def forward(self, x):
        if len(x) > 2:  # temper.fast watches the first images for changes
            self.passes.append(len(x))
        return super().forward(x)


@pytest.fixture
def counted(model):
    twin = Counted()
    twin.load_state_dict(model.state_dict())
    return twin.eval()


def gradient(model, images):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(model(images).float().square().sum(), images)[0]


def assert_near(found, expected, share=1e-3):
    assert (found - expected).norm() <= share * expected.norm()


def takes_fast_path(model, images):
    gradient(model, images)
    Counted.passes.clear()
    gradient(model, images)
    return not Counted.passes


def test_the_module_itself_takes_the_fast_path_and_is_given_back(counted, batch):
    images, _ = batch
    expected, before = gradient(counted, images), state_of(counted.train())
    with temper.fast(counted) as fast:
        assert fast is counted and not fast.training and takes_fast_path(fast, images)
        for count in (12, 1, 5):
            assert_near(gradient(fast, images[:count]), expected[:count])
        assert_near(gradient(fast, images.repeat(3, 1, 1, 1))[:12], expected)
        copies = [copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))]
    assert state_of(counted) == before and "forward" not in vars(counted)
    for twin in copies:
        nn.init.zeros_(twin.head.weight)
        assert twin(images).equal(twin.head.bias.expand(12, -1))


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_several_passes_are_alive_at_once_and_may_be_kept(counted, batch, batch_statistics):
    def gradients():
        first, second = (part.clone().requires_grad_() for part in batch[0].split(7))
        one, other = counted(first).square().sum(), counted(second * 2).sin().sum()
        with torch.no_grad():
            counted(torch.rand(3, 3, 8, 8))
        kept = torch.autograd.grad(one, first, retain_graph=True)
        return torch.cat([*kept, *torch.autograd.grad(one * other, [first, second])])

    with temper.BnStateGuard(counted, batch_statistics):
        expected = gradients()
    before = state_of(counted)
    with temper.fast(counted, batch_statistics=batch_statistics):
        assert_near(gradients(), expected)
        assert takes_fast_path(counted, batch[0])
        with temper.fast(counted, batch_statistics=batch_statistics):
            assert_near(gradients(), expected)
    assert state_of(counted) == before


def test_weight_gradients_and_second_derivatives_are_plain_autograds(batch):
    model, images = Transformer().eval(), batch[0]
    model.layer = nn.Tanh()

    def results():
        given = images.clone().requires_grad_()
        (slope,) = torch.autograd.grad(model(given * 2).square().sum(), given, create_graph=True)
        found = [*torch.autograd.grad(slope.square().sum(), [given, model.patches.weight])]
        found += torch.autograd.grad(model(images).square().sum(), model.mix.weight)
        model.zero_grad()
        model(given).square().sum().backward()
        found += [given.grad, model.head.weight.grad]
        return [*found, torch.func.grad(lambda x: model(x).sum())(images)]

    expected = results()
    with temper.fast(model):
        for found, right in zip(results(), expected, strict=True):
            assert_near(found, right)


def test_backward_is_fast_where_no_weight_wants_a_gradient(counted, batch):
    images = batch[0].requires_grad_()
    expected = gradient(counted.requires_grad_(False), images)
    with temper.fast(counted):
        counted(images)
        Counted.passes.clear()
        counted(images).square().sum().backward()
    assert not Counted.passes
    assert_near(images.grad, expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.stem[0].weight.data.mul_(-1),
        lambda model: model.stem[0].weight.data[0, 0, 0, 1].add_(3),
        lambda model: model.stem[1].running_var.mul_(4),
        lambda model: setattr(model, "scale", 3.0),
        lambda model: setattr(model, "head", nn.Linear(8, 5).eval()),
        lambda model: model.block.register_forward_hook(lambda _m, _i, output: -output),
        lambda model: model.train(),
    ],
)
def test_a_change_inside_takes_effect(model, batch, change):
    with temper.fast(model.eval()):
        gradient(model, batch[0])
        change(model)
        expected = gradient(copy.deepcopy(model), batch[0])
        assert_near(gradient(model, batch[0]), expected)


def test_activations_that_the_model_keeps_are_never_stale(model, batch):
    kept = []

    class Keeping(nn.Identity):
        def forward(self, x):
            kept[:] = [x]
            return x

    model.block.append(Keeping())

    def of_feature():
        images = batch[0].clone().requires_grad_()
        return torch.autograd.grad(model(images).sum() + kept[0].square().sum(), images)[0]

    model.eval()
    expected = of_feature()
    with temper.fast(model):
        assert_near(of_feature(), expected)


def test_a_model_that_counts_its_queries_counts_yours(model, batch):
    def forward(x):
        model.queries += len(x)
        return Net.forward(model, x)

    model.queries, model.forward = 0, forward
    with temper.fast(model):
        model(batch[0]), model(batch[0])
    assert model.queries == 24 and model.forward is forward


def test_any_output_keeps_its_form(batch):
    class Several(Counted):
        def forward(self, pixel_values):
            maps = self.stem(pixel_values)
            return {
                "logits": super().forward(pixel_values),
                "more": (maps, None, maps.mean((1, 2, 3))),
            }

    def results():
        images = batch[0].clone().requires_grad_()
        output = model(pixel_values=images)
        maps, nothing, means = output["more"]
        assert nothing is None and maps.shape == (12, 8, 8, 8) and means.shape == (12,)
        total = output["logits"].square().sum() + maps.view(12, -1)[:, 5].sum() + means.sum()
        return torch.autograd.grad(total, images)[0]

    model = Several().eval()
    expected = results()
    with temper.fast(model):
        results()
        Counted.passes.clear()
        assert_near(results(), expected)
    assert not Counted.passes


@pytest.mark.parametrize("form", ["bfloat16", "float16", "autocast inside", "autocast around"])
def test_16_bits_take_the_fast_path(counted, batch, form):
    images = batch[0]
    expected = gradient(counted, images)
    if form == "autocast inside":  # as Accelerate prepares a model
        counted.forward = torch.autocast("cpu", torch.bfloat16)(counted.forward)
    elif form != "autocast around":
        images = images.to(getattr(torch, form))
        counted.to(images.dtype)
    with torch.autocast("cpu", torch.bfloat16, form == "autocast around"):
        plain_type = counted(images).dtype
        with temper.fast(counted):
            assert takes_fast_path(counted, images) and counted(images).dtype == plain_type
            assert_near(gradient(counted, images).float(), expected, 0.1)
        temper.PGD(counted, steps=5)(images, batch[1])
        assert Counted.passes.count(12) <= 1


def test_wrappers_are_passed_and_other_threads_are_left_alone(counted, batch):
    expected = gradient(counted, batch[0])
    for wrapper in (nn.DataParallel(counted), torch.compile(counted, backend="eager")):
        with temper.fast(wrapper) as fast:
            assert fast is counted and takes_fast_path(wrapper, batch[0])
            assert_near(gradient(wrapper, batch[0]), expected)
            thread = threading.Thread(target=counted, args=(batch[0],))
            thread.start()
            thread.join()
            assert Counted.passes == [12]


@pytest.mark.parametrize("name", ["MIFGSM", "DeepFool", "CW", "TIFGSM", "PGD"])
def test_torchattacks_run_unchanged(model, batch, name):
    def attacked():
        torch.manual_seed(0)
        return getattr(torchattacks, name)(model, steps=5)(*batch)

    expected = attacked()
    with temper.fast(model.eval()):
        assert (attacked() - expected).abs().gt(1e-3).float().mean() < 0.01


def test_temper_attacks_inside_and_a_subclass_gets_it_unasked(counted, batch):
    class Mine(temper.torchattacks.attack.Attack):
        def __init__(self, model):
            super().__init__("Mine", model)

        def forward(self, images, labels):
            for _ in range(30):
                images.requires_grad_()
                loss = functional.cross_entropy(self.get_logits(images), labels)
                images = images.detach() + 0.001 * torch.autograd.grad(loss, images)[0].sign()
            return images.clamp(0, 1)

    expected = temper.FGSM(counted)(*batch)
    with temper.fast(counted):
        assert temper.FGSM(counted)(*batch).equal(expected)
    Counted.passes.clear()
    assert not Mine(counted)(*batch).equal(batch[0])
    assert Counted.passes.count(12) <= 1


def test_a_change_that_no_attribute_shows_takes_effect(batch):
    class Configured(Counted):
        def forward(self, x):
            return super().forward(x) / settings["temperature"]

    settings, model = {"temperature": 1.0}, Configured().eval()
    expected = gradient(model, batch[0])
    with temper.fast(model):
        gradient(model, batch[0])
        settings["temperature"] = 2.0
        assert_near(gradient(model, batch[0]), expected / 4)
        assert takes_fast_path(model, batch[0])


@pytest.mark.parametrize(
    "is_tracked", [lambda x: x.requires_grad, lambda _: torch.is_grad_enabled()]
)
def test_a_model_may_round_only_without_gradients(batch, is_tracked):
    class Rounding(Net):
        def forward(self, x):
            return super().forward(x if is_tracked(x) else (3 * x).round() / 3)

    model, images = Rounding().eval(), batch[0]
    expected = torch.no_grad()(model)(images), gradient(model, images)
    with temper.fast(model):
        assert_near(gradient(model, images), expected[1])
        assert_near(torch.no_grad()(model)(images), expected[0])


def test_checkpoints_batched_gradients_and_traces_are_plain_autograds(model, batch):
    def results():
        images = batch[0].clone().requires_grad_()
        rows = torch.eye(5)[:, None].expand(5, 12, 5)
        found = [gradient(lambda x: checkpoint(model, x, use_reentrant=False), images)]
        found += torch.autograd.grad(model(images), images, rows, is_grads_batched=True)
        if hasattr(torch.jit, "trace"):
            found.append(torch.jit.trace(model, images, check_trace=False)(images))
        return torch.cat([each.flatten() for each in found])

    model.eval()
    expected = results()
    with temper.fast(model):
        assert_near(results(), expected)
