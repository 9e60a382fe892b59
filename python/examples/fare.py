"""FARE (Schlarmann et al., 2024; arXiv:2402.12336): a robust encoder, fine-tuned without labels.

python fare.py TIMM_NAME IMAGE_FOLDER [KEY=VALUE ...]
"""

import copy
import sys
from collections.abc import Callable
from pathlib import Path

import temper
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms


def distance(embeddings: Tensor, originals: Tensor) -> Tensor:
    return (embeddings - originals).square().sum(1)


class Fare(temper.Defense):
    """Under attack, the encoder is to give what it gave for the clean image before training."""

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self.original = copy.deepcopy(original).eval().requires_grad_(False)

    def loss(self, model: nn.Module, batch: temper.Batch, attack: Callable[..., Tensor]) -> Tensor:
        originals = self.original(batch.images)
        adversarial = attack(batch.images, originals, objective=distance)
        return distance(model(adversarial), originals).mean()


class Pictures(torch.utils.data.Dataset[Tensor]):
    def __init__(self, folder: str, side: int) -> None:
        self.files = sorted(Path(folder).rglob("*.jpg"))
        self.steps = transforms.Compose([transforms.RandomResizedCrop(side), transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Tensor:
        return self.steps(Image.open(self.files[index]).convert("RGB"))


if __name__ == "__main__":
    network = timm.create_model(sys.argv[1], pretrained=True, num_classes=0)
    config = network.pretrained_cfg
    encoder = nn.Sequential(transforms.Normalize(config["mean"], config["std"]), network)
    run = temper.train(
        Path(__file__).with_suffix(".toml"), model=encoder, defense=Fare(encoder),
        dataset=Pictures(sys.argv[2], config["input_size"][1]),
        settings=dict(pair.split("=", 1) for pair in sys.argv[3:]),
    )  # fmt: skip
    torch.save(run.load_model("last")[1].state_dict(), run.folder / "encoder.pt")
