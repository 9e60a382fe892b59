"""Check both ways between Temper and PyTorch with real classes and real weights.

It needs robustbench, timm and a way to Hugging Face, so it is run by hand, after ./run has built
train-robust and logits.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[1]


def temper_logits(folder, model, images, *flags):
    save_file({"images": images}, folder / "images.safetensors")
    command = [ROOT / "build/bin/logits", model, folder / "images.safetensors", *flags]
    return torch.tensor(json.loads(subprocess.check_output(command)))


def check(name, ours, theirs):
    difference = (ours - theirs).abs().max().item()
    print(f"{name}: logits up to {theirs.abs().max():.1f} differ by at most {difference:.1e}")
    assert difference < 1e-4


def pretrained(folder):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images = torch.nn.functional.interpolate(torch.rand(4, 3, 14, 14), 224, mode="bilinear")
    file = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    check("timm/resnet18.a1_in1k", temper_logits(folder, file, images), model(images))
    torch.save(load_file(file), folder / "resnet18.pt")
    check(
        "the same by torch.save",
        temper_logits(folder, folder / "resnet18.pt", images),
        model(images),
    )


def back_to_robustbench(folder):
    for name in [f"data_batch_{i}.bin" for i in range(1, 6)]:
        np.random.default_rng(0).integers(0, 10, (8, 3073), np.uint8).tofile(folder / name)
    (folder / "recipe.toml").write_text(
        'output = "runs/trades"\ndata = {path = ".", validation = 0}\nattack.steps = 1\n'
        'model = {arch = "wrn-16-2", mean = [0.4, 0.5, 0.6], std = 0.25}\noptimizer.epochs = 1'
    )
    subprocess.run([ROOT / "build/bin/train-robust", "recipe.toml"], cwd=folder, check=True)
    snippet = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.S)[-1]
    scope = {}
    exec(snippet.replace('"runs/', f'"{folder}/runs/'), scope)
    images = torch.rand(4, 3, 32, 32)
    ours = temper_logits(folder, folder / "runs/trades/best.safetensors", images, "stored")
    check("Temper's weights in RobustBench", ours, scope["model"](images))


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        pretrained(Path(name))
        back_to_robustbench(Path(name))
