"""Images for the peers, as uint8 tensors with their labels."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad


def read_class_folders(folder: Path) -> tuple[Tensor, Tensor]:
    images, labels = [], []
    for label, class_folder in enumerate(sorted(folder.iterdir())):
        for file in sorted(class_folder.iterdir()):
            images.append(np.asarray(Image.open(file).convert("RGB")))
            labels.append(label)
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous(), torch.tensor(labels)


def read_cifar10_batch(file: Path) -> tuple[Tensor, Tensor]:
    records = torch.from_numpy(np.fromfile(file, np.uint8)).view(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0].long()


def crop_and_flip(images: Tensor, padding: int = 4) -> Tensor:
    height, width = images.shape[2:]
    padded = pad(images, [padding] * 4)
    corners = torch.randint(2 * padding + 1, (len(images), 2)).tolist()
    crops = torch.stack(
        [
            image[:, y : y + height, x : x + width]
            for image, (y, x) in zip(padded, corners, strict=True)
        ]
    )
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, crops.flip(3), crops)
