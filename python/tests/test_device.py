"""On the CPU, unless TEMPER_TEST_DEVICE names another device."""

import ctypes
import os

import pytest
import temper
import torch
import torchattacks
from networks import Net, Transformer, state_of, stripes
from oracle import own_fgsm
from test_own_methods import Noisy, Sam, WithHead, fail_at, seeded, tensors_of
from torch import nn

DEVICE = os.environ.get("TEMPER_TEST_DEVICE", "cpu")
simulator = ctypes.CDLL(None)
on_simulated_gpu = pytest.mark.skipif(
    not hasattr(simulator, "simulated_gpu_count"), reason="needs the simulated GPU"
)


def counted_in(work, *kinds, device=0):
    def total():
        return sum(simulator.simulated_gpu_count(kind.encode(), device) for kind in kinds)

    before = total()
    work()
    return total() - before


def write_recipe(folder, epochs):
    (folder / "recipe.toml").write_text(
        f'device = "{DEVICE}"\nthreat.eps = 0.03\nattack.steps = 2\nevaluation.steps = 2\n'
        f"data = {{batch_size = 10, validation = 10, crop = 0}}\n"
        f"optimizer = {{lr = 0.05, epochs = {epochs}}}"
    )


@pytest.mark.parametrize("make", [Net, Transformer])
def test_pgd_on_the_fast_path_follows_torchattacks(make, capfd):
    model = make().to(DEVICE).eval()
    images = torch.rand(12, 3, 8, 8, device=DEVICE)
    labels = model(images).argmax(1)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        theirs = torchattacks.PGD(model, steps=4, random_start=False)(images, labels)
        for _ in range(4):  # until a CUDA Graph is replayed
            ours = temper.PGD(model, steps=4, random_start=False)(images.cpu(), labels.cpu())
            assert (ours - theirs).abs().gt(1e-6).float().mean() < 0.01
    assert capfd.readouterr().err == ""


def test_a_loop_with_trades_loss_learns_under_autocast():
    model = Net(3).to(DEVICE)
    images, labels = (part.to(DEVICE) for part in stripes(30).tensors)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(30):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = temper.trades_loss(model, images, labels, optimizer, perturb_steps=2)
        loss.backward()
        optimizer.step()
    report = temper.evaluate(model, stripes(30), eps=[0.01, 0.5], attack="fast")
    assert [point["accuracy"] for point in report["curve"]] == [1, 0]


def test_sync_batch_norm_takes_its_own_batch_in_an_attack(model, batch):
    synchronised = nn.SyncBatchNorm.convert_sync_batchnorm(Net()).to(DEVICE)
    synchronised.load_state_dict(model.state_dict())
    before = state_of(synchronised)
    found = []
    for each in (model.to(DEVICE), synchronised):
        attack = temper.FGSM(each)
        attack.set_model_training_mode(True, True)
        found.append(attack(*batch))
    assert found[0].equal(found[1])
    assert state_of(synchronised) == before


def test_a_module_trains_and_comes_back(tmp_path):
    write_recipe(tmp_path, 8)
    run = temper.train("recipe.toml", model=Net(3), dataset=stripes(60), test_dataset=stripes(9))
    images, labels = stripes(9).tensors
    assert run.load_model("last")(images).argmax(1).equal(labels)


class Rows(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 8, 2, batch_first=True, dropout=0.5), nn.Linear(8, 4)

    def forward(self, images):
        return self.head(self.lstm(images[:, 0])[0][:, -1])


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_recurrent_model_is_attacked_in_eval_mode(fast_path):
    model, images = Rows().eval(), torch.rand(6, 1, 8, 8)
    labels = model(images).argmax(1)
    theirs = torchattacks.FGSM(model)(images, labels)
    ours = temper.FGSM(model.to(DEVICE), fast_path=fast_path)(images, labels)
    assert (ours.cpu() - theirs).abs().gt(1e-6).float().mean() < 0.01


def float32_settings():
    backends = torch.backends
    parts = (backends, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
    return [part.fp32_precision for part in (*parts, backends.mkldnn.matmul)]


def test_verdicts_have_all_bits_and_the_settings_come_back():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 3)).to(DEVICE).eval()
    seen = []

    def watch(*_):
        seen.append([*float32_settings(), torch.get_float32_matmul_precision()])
        assert torch.backends.cudnn.allow_tf32 in (True, False)  # raises if its two forms differ

    model[1].register_forward_hook(watch)
    torch.set_float32_matmul_precision("medium")
    try:
        before = float32_settings()
        temper.evaluate(model, stripes(6), eps=0.01, attack="fgsm", precision="fp32")
        assert float32_settings() == before
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not {"tf32", "bf16", "medium"} & set(seen[-1])


def test_a_report_names_the_type_that_a_model_computes_in():
    report = temper.evaluate(Net(3).to(DEVICE, torch.bfloat16), stripes(6), attack="fgsm")
    assert report["precision"] == {"search": "bf16", "confirmation": "bf16"}


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="gone in PyTorch 2.16")
def test_a_trace_from_the_cpu_is_evaluated_on_the_device():
    class Centred(Net):
        def forward(self, images):
            return super().forward(images - torch.tensor([0.5]).to(images.device))

    torch.jit.trace(Centred(3).eval(), torch.rand(2, 3, 8, 8)).save("traced.pt")
    flags = dict(attack="fgsm", trust=True, no_normalize=True, precision="fp32")
    found = [temper.evaluate("traced.pt", stripes(9), device=on, **flags) for on in ("cpu", DEVICE)]
    assert found[1]["run"]["device"] == DEVICE
    assert found[0].clean_predictions.tolist() == found[1].clean_predictions.tolist()


def test_a_copy_is_evaluated_on_the_device_that_is_named():
    model = Net(3).eval()
    report = temper.evaluate(model, stripes(6), attack="fgsm", device=DEVICE)
    assert report["run"]["device"] == DEVICE
    assert next(model.parameters()).is_cpu
    with pytest.raises(temper.InputError, match="cuda:99"):
        temper.evaluate(model, stripes(6), attack="fgsm", device="cuda:99")


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_attacks_and_losses_take_turns_on_two_streams():
    model = Net(3).to(DEVICE).eval()
    images, labels = (part.to(DEVICE) for part in stripes(12).tensors)
    attack = temper.PGD(model, steps=2, random_start=False)

    def results():
        torch.manual_seed(0)
        found = attack(images, labels)
        loss = temper.trades_loss(model, images, labels, None, perturb_steps=2)
        model.load_state_dict(state)
        return found, loss.detach()

    state = {key: value.clone() for key, value in model.state_dict().items()}
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        expected = results()
        streams = [torch.Stream(DEVICE), torch.Stream(DEVICE)]
        main = torch.accelerator.current_stream()
        for stream in streams * 3:
            stream.wait_stream(main)
            with stream:
                found = results()
            main.wait_stream(stream)
            assert all(map(torch.equal, found, expected))


@on_simulated_gpu
@pytest.mark.parametrize("normalises", [False, True])
def test_a_call_is_one_replay_and_its_waits_do_not_grow_with_the_model(normalises):
    def later_call(layers):
        body = [nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)) for _ in range(layers)]
        model = nn.Sequential(*body, nn.Flatten(), nn.Linear(192, 3)).cuda().eval()
        images, labels = (part.cuda() for part in stripes(6).tensors)

        def call():
            attack = temper.PGD(model, steps=layers)
            if normalises:
                attack.set_normalization_used([0], [1])
            attack(images, labels)

        for _ in range(3):
            call()
        return counted_in(call, "waits"), counted_in(call, "replays")

    waits, replays = later_call(1)
    assert replays == 1 and later_call(6) == (waits, 1)


@on_simulated_gpu
def test_a_model_on_the_second_gpu_never_touches_the_first(tmp_path):
    write_recipe(tmp_path, 1)
    model = Net(3).to("cuda:1")

    def work():
        temper.PGD(model, steps=2)(*stripes(6).tensors)
        run = temper.train("recipe.toml", model=model, dataset=stripes(60))
        report = temper.evaluate(run.load_model(), stripes(6), attack="fast")
        assert report["run"]["devices"][0]["device"] == "cuda:1"

    assert counted_in(work, "launches", "allocations", "waits") == 0
    assert torch.cuda.current_device() == 0 and not torch.backends.cudnn.deterministic


def test_an_exported_model_moves_with_its_normalisation():
    model, dataset = Net(3).eval(), stripes(6)
    torch.export.save(torch.export.export(model, (dataset.tensors[0],)), "model.pt2")
    loaded = temper.load_model("model.pt2", mean=0.4, std=0.3, size=(3, 8, 8))
    report = temper.evaluate(loaded, dataset, attack="fgsm", device=DEVICE)
    expected = model((dataset.tensors[0] - 0.4) / 0.3).argmax(1)
    assert report.clean_predictions.tolist() == expected.tolist()


@pytest.mark.parametrize("make", [Net, Transformer])
def test_new_attacks_give_plain_autograds_images(make, capfd):
    model = make().to(DEVICE).eval()
    images = torch.rand(12, 3, 8, 8, device=DEVICE)
    labels, radii = model(images).argmax(1), torch.full((12,), 8 / 255)

    def fit(output, target):
        return nn.functional.cross_entropy(output, target, reduction="none")

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        theirs = torchattacks.MIFGSM(model, steps=4)(images, labels)
        with temper.fast(model) as fast:
            inside = torchattacks.MIFGSM(fast, steps=4)(images, labels)
        own = temper.PGD(model, 4 / 255, 1 / 255, 4, False, objective=fit, momentum=1)
        for found in (inside, own(images, labels.cpu(), eps=radii, start=images.cpu())):
            assert (found - theirs).abs().gt(1e-6).float().mean() < 0.01
        assert not temper.PGD(model, diversity=1)(images, labels).equal(images)
    assert capfd.readouterr().err == ""


def test_a_defense_with_a_head_and_a_closure_resumes_and_is_evaluated(tmp_path):
    def train(output, **more):
        parts = {"model": seeded(Net, 3), "defense": seeded(WithHead), "dataset": Noisy()}
        return temper.train(
            "recipe.toml", optimizer=lambda p: Sam(p, 0.05), output=output, **parts, **more
        )

    write_recipe(tmp_path, 3)
    (tmp_path / "recipe.toml").write_text(
        "autotune = false\nprecision = 'fp32'\n" + (tmp_path / "recipe.toml").read_text()
    )
    run = train("whole")
    with pytest.raises(OSError):
        train("cut", callbacks=[fail_at(7)])
    train("cut", resume=True)
    assert tensors_of("cut").equal(tensors_of("whole")) and run.defense.memory.device.type == DEVICE

    model, (images, labels) = run.load_model(device=DEVICE), stripes(30).tensors
    found = temper.FGSM(model, 0.2)(images, labels)
    ways = ({"attack": "fgsm"}, {"attack": own_fgsm}, {"adversarial": found})
    counts = [temper.evaluate(model, stripes(30), eps=0.2, **way).robust.sum() for way in ways]
    assert max(counts) - min(counts) <= 1


def test_a_certificate_is_the_cpus():
    model, images = seeded(Net, 3).eval(), stripes(4).tensors[0]
    dataset = torch.utils.data.TensorDataset(images, model(images).argmax(1))
    options = {"certify": "smoothing", "sigma": 0.1, "draws": 200, "eps": [0.05, 0.17], "steps": 2}
    ours, theirs = (
        temper.evaluate(model, dataset, device=device, **options) for device in (DEVICE, "cpu")
    )
    assert ours.certified_radii == pytest.approx(theirs.certified_radii, abs=0.01)
    assert ours.certified_radii.any() and not ours["run"]["devices"][0]["fallbacks"]
