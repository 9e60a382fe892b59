import signal

import numpy as np
import pytest
import torch
from networks import Net, stripes

# A shell starts background commands with Ctrl-C ignored, and several tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def model(in_own_folder):
    net = Net()
    for _ in range(20):
        net(torch.rand(8, 3, 8, 8))
    return net


@pytest.fixture
def batch(model):
    """Images, labelled as the model sees them."""
    images = torch.rand(12, 3, 8, 8)
    labels = model.eval()(images).argmax(1)
    model.train()
    return images, labels


@pytest.fixture
def recipe(tmp_path):
    x, y = stripes(90).tensors
    np.savez(tmp_path / "stripes.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    (tmp_path / "recipe.toml").write_text("""
        device = "cpu"
        data = {path = "stripes.npz", batch_size = 10, validation = 10, crop = 0, flip = false}
        model.arch = "preact-resnet-8-4"
        threat.eps = 0.03
        attack.steps = 2
        optimizer = {lr = 0.05, epochs = 8, schedule = "constant"}
        evaluation.steps = 2
        distributed.backend = "gloo"
    """)
    return "recipe.toml"
