import copy
import http.server
import shutil
import signal
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import temper
import torch
from networks import Net, adversarial_loss, state_of, stripes
from safetensors.torch import load_file
from torch.nn import functional
from torch.utils.data import TensorDataset


def program(*words):
    return subprocess.run(
        [sys.executable, "-m", "temper", *words], capture_output=True, text=True, timeout=200
    )


def test_evaluate_gives_a_report_with_each_sample(model, batch):
    images = (batch[0] * 255).round() / 255
    labels = model.eval()(images).argmax(1)
    labels[0] = (labels[0] + 1) % 5
    before = state_of(model.train())
    report = temper.evaluate(
        model, TensorDataset(images, labels), eps=[0.001, 0.9], attack="pgd", output="out"
    )
    assert state_of(model) == before
    assert report.clean_accuracy == pytest.approx(11 / 12)
    assert report.robust_accuracy == pytest.approx(report.robust.mean())
    assert report["curve"][0]["accuracy"] > report.robust_accuracy
    assert report.labels.tolist() == labels.tolist()
    assert "srcdoc" in report._repr_html_() and "<table" not in report._repr_html_()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def test_a_missed_threshold_raises_with_the_report(model):
    with pytest.raises(temper.ThresholdMissed, match="below the minimum of 90.00%") as missed:
        temper.evaluate(model, stripes(9), attack="fgsm", min_clean=0.9)
    assert missed.value.report.clean_accuracy < 0.9


def test_a_dataset_that_is_normalised_or_random_is_refused(model, batch):
    class Random(TensorDataset):
        def __getitem__(self, index):
            return torch.rand(3, 8, 8), 0

    with pytest.raises(temper.InputError, match="ranges from -"):
        temper.evaluate(model, TensorDataset(batch[0] * 4 - 2, batch[1]))
    with pytest.raises(temper.InputError, match="random transforms"):
        temper.evaluate(model, Random(*batch))


def test_own_model_dataset_and_loss_train_and_resume_exactly(recipe):
    def loss(model, images, labels, attack):
        clean = model.features(images, "block")
        shifted = model.features(attack(images, labels, "kl"), "block")
        pairing = functional.mse_loss(clean["block"], shifted["block"])
        return functional.cross_entropy(shifted["logits"], labels) + pairing, {"pairing": pairing}

    model = Net(3)
    model.block[1].eval()
    model.stem[0].requires_grad_(False)
    before = state_of(model)

    def train(output, epochs):
        settings = {"optimizer.epochs": epochs, "model.mean": [0.4], "model.std": [0.3]}
        own = {"model": model, "defense": loss, "dataset": stripes(60), "test_dataset": stripes(9)}
        return temper.train(recipe, **own, output=output, settings=settings, resume=True)

    straight = train("straight", 6)
    train("resumed", 2)
    resumed = train("resumed", 6)
    assert state_of(model) == before
    assert (
        Path("straight/last.safetensors").read_bytes()
        == Path("resumed/last.safetensors").read_bytes()
    )
    assert straight.metrics[-1]["terms"]["pairing"] > 0
    trained = resumed.load_model("last")
    images, labels = stripes(9).tensors
    assert trained(images).argmax(1).equal(labels)
    assert trained[1].block[1].running_mean.equal(model.block[1].running_mean)
    assert trained[1].stem[0].weight.equal(model.stem[0].weight)
    with pytest.raises(temper.InputError, match="model=YourModule"):
        temper.load_model("resumed")


def test_a_python_loss_gives_the_built_in_defenses_weights(recipe):
    settings = {"optimizer.epochs": 1}
    temper.train(recipe, output="own", defense=adversarial_loss, settings=settings)
    temper.train(recipe, output="built-in", settings=settings)
    own, built_in = (load_file(f"{run}/last.safetensors") for run in ("own", "built-in"))
    assert all(torch.allclose(own[key], built_in[key], atol=1e-5) for key in built_in)


def test_a_recipe_names_code_which_its_run_needs_trust_for(recipe):
    shutil.copy(Path(__file__).with_name("networks.py"), "mine.py")
    settings = ["model.arch=python", "model.code=mine:Net", "defense.name=python", "output=run"]
    settings += ["defense.code=mine:adversarial_loss", "batch_norm.sync=true", "awp.gamma=0.005"]
    trained = program("train-robust", recipe, "--nproc=2", *(f"--set={each}" for each in settings))
    assert trained.returncode == 0, trained.stderr
    refused = program("eval-robust", "run", "--attack=pgd")
    assert refused.returncode == 2 and "--trust" in refused.stderr
    trusted = program("eval-robust", "run", "--attack=pgd", "--trust", "--min-robust=0.9")
    assert trusted.returncode == 0, trusted.stderr


def test_a_run_loads_as_an_ordinary_module(recipe):
    run = temper.train(recipe, output="run", settings={"model.mean": [0.4], "model.std": [0.3]})
    model = temper.load_model("run")
    images, labels = stripes(9).tensors
    assert model.state_dict().keys() == load_file("run/best.safetensors").keys()
    assert model(images).argmax(1).equal(labels)
    live = temper.evaluate(model, "stripes.npz", eps=0.2, attack="pgd")
    assert (
        live.robust.tolist() == temper.evaluate(run.folder, eps=0.2, attack="pgd").robust.tolist()
    )

    logits = model(images)
    twin = copy.deepcopy(model).double()
    assert torch.allclose(twin(images.double()).float(), logits, atol=1e-4)
    optimizer = torch.optim.SGD(twin.parameters(), 0.5)
    temper.trades_loss(twin, images, labels, optimizer).backward()
    optimizer.step()
    assert not torch.allclose(twin.eval()(images.double()).float(), logits, atol=1e-4)
    assert not twin.bn.running_mean.float().equal(model.bn.running_mean)
    assert model(images).equal(logits)


def test_robustbench_opens_an_entry_and_benchmarks_it(tmp_path):
    with pytest.raises(temper.InputError, match="Linf/Wong2020Fast.pt is missing"):
        temper.robustbench.load_model("Wong2020Fast")
    Path("models/cifar10/L2").mkdir(parents=True)
    Path("cifar").mkdir()
    rows = torch.randint(256, (20, 3073), dtype=torch.uint8)
    rows[:, 0] = torch.arange(20) % 10
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        Path(f"cifar/{name}.bin").write_bytes(rows.numpy().tobytes())
    Path("recipe.toml").write_text(
        'data = {path = "cifar", limit = 4, validation = 0}\ndefense.name = "standard"\n'
        "optimizer.epochs = 1\nevaluation.limit = 0"
    )
    temper.train("recipe.toml", output="run")
    torch.save(load_file("run/last.safetensors"), "models/cifar10/L2/Rice2020Overfitting.pt")
    model = temper.robustbench.load_model("Rice2020Overfitting", threat_model="L2")
    assert model.normaliser.mean.flatten()[0] == pytest.approx(0.4914, abs=1e-4)

    small = Net(10).eval()
    correct = small(rows[:10, 1:].view(-1, 3, 32, 32) / 255).argmax(1) == rows[:10, 0]
    clean, robust = temper.robustbench.benchmark(small, 10, data_dir="cifar", eps=0.0)
    assert clean == robust == pytest.approx(correct.float().mean().item())


def test_another_pytorch_gets_one_sentence():
    script = "import torch; torch.__version__ = '1.0.0'; import temper"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert said.splitlines()[-1].startswith("ImportError: Temper was built for PyTorch 2.")
    assert f"temper_robust-{temper.__version__}+torch1.0" in said


def test_ctrl_c_saves_a_run_that_then_goes_on(recipe):
    calls = []

    def loss(*arguments):
        calls.append(1)
        if len(calls) == 9:
            signal.raise_signal(signal.SIGINT)
        return adversarial_loss(*arguments)

    with pytest.raises(KeyboardInterrupt, match="saved"):
        temper.train(recipe, defense=loss, output="run")
    assert len(temper.train(recipe, defense=loss, output="run", resume=True).metrics) == 8
    assert len(calls) == 40 + 4  # each start also tells the loss from others


def test_a_script_trains_twice_under_torchrun_and_one_rank_evaluates(recipe):
    shutil.copy(Path(__file__).with_name("networks.py"), ".")
    Path("script.py").write_text(
        "import os, temper, networks\n"
        "for output in ('first', 'second'):\n"
        f"    run = temper.train('{recipe}', model=networks.Net(3), output=output)\n"
        "if os.environ['RANK'] == '0':\n"
        "    temper.evaluate(run.load_model(), 'stripes.npz', attack='fgsm', output='out')\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *local, "script.py"], capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("BatchNorm on 2 ranks") == 2
    assert temper.Report("out").clean_accuracy == 1


def test_a_download_trusts_the_authority_that_the_environment_names(monkeypatch):
    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    if not shutil.which("openssl"):
        pytest.skip("no openssl")
    words = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=own"
    subprocess.run([*words.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("own.pem", "key.pem")
    Path("recipe.toml").write_text('data = {name = "mnist", path = "data"}')
    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TEMPER_MIRROR", f"https://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SSL_CERT_FILE", "own.pem")
        monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
        assert "404" in program("train-robust", "recipe.toml").stderr
        server.shutdown()
