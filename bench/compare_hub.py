"""Judge timm's models on JPEG files with Temper, and with timm's transform and torchattacks.

The files lie in class folders that are named by WordNet id. PGD has no random start on either side.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import timm
import torch
import torchattacks
from contest import BENCH, machine
from PIL import Image
from torchvision import transforms

sys.path.append(str(BENCH.parent / "build/python"))
import temper

# Each with a radius that leaves about half of the images standing.
MODELS = {"resnet50.a1_in1k": 0.3 / 255, "vit_small_patch16_224.augreg_in21k_ft_in1k": 0.35 / 255}
STEPS = 5


def row_for(name: str, eps: float, args: argparse.Namespace) -> str:
    with tempfile.TemporaryDirectory() as output:
        report = temper.evaluate(
            f"hf:timm/{name}",
            args.folder,
            eps=eps,
            output=output,
            settings={"attack.start": "clean"},
            attack="pgd",
            steps=STEPS,
            step_size=eps / 2,
            limit=args.limit,
            device=args.device,
        )
        files = [
            line.split('"')[1] for line in Path(output, "samples.csv").read_text().splitlines()[1:]
        ]
    network = timm.create_model(f"hf-hub:timm/{name}", pretrained=True)
    *sizing, normalise = timm.data.create_transform(
        **timm.data.resolve_model_data_config(network)
    ).transforms
    model = torch.nn.Sequential(normalise, network).to(args.device).eval()
    read = transforms.Compose(sizing)
    images = torch.stack([read(Image.open(args.folder / file).convert("RGB")) for file in files])
    ids = timm.data.ImageNetInfo().label_names()
    labels = torch.tensor([ids.index(file.split("/")[0]) for file in files])
    attack = torchattacks.PGD(model, eps, eps / 2, STEPS, random_start=False)
    clean, robust = [], 0
    for some, theirs in zip(
        images.to(args.device).split(25), labels.to(args.device).split(25), strict=True
    ):
        with torch.no_grad():
            clean.append(model(some).argmax(1))
        correct = clean[-1] == theirs
        found = attack(some[correct], theirs[correct])
        with torch.no_grad():
            robust += int((model(found).argmax(1) == theirs[correct]).sum())
    assert (report.labels == labels.numpy()).all()
    same = int((torch.cat(clean).cpu().numpy() == report.clean_predictions).sum())
    counts = f"{same} | {report['clean']['correct']} | {robust} | {report.robust.sum()}"
    return f"| {name} | {eps * 255:g}/255 | {counts} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    print(f"{args.limit} images; {machine(args.device, torch.get_num_threads())}\n")
    print("| model | eps | same prediction | correct | robust: torchattacks | Temper |")
    print("|---|---|---|---|---|---|")
    for name, eps in MODELS.items():
        print(row_for(name, eps, args), flush=True)


if __name__ == "__main__":
    main()
