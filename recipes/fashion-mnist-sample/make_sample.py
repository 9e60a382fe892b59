"""Cut the quick start's sample from Fashion-MNIST: the first images of each class."""

import argparse
import gzip
import struct
from collections import Counter
from pathlib import Path

IMAGES_PER_CLASS = {"train": 550, "t10k": 100}
SIDE = 28


def write_idx(file: Path, sizes: list[int], values: bytes) -> None:
    header = struct.pack(f">HBB{len(sizes)}I", 0, 8, len(sizes), *sizes)
    file.write_bytes(gzip.compress(header + values, mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with the four gzipped IDX files")
    source = parser.parse_args().source
    here = Path(__file__).parent
    for split, wanted in IMAGES_PER_CLASS.items():
        images_name, labels_name = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        pixels = gzip.decompress((source / images_name).read_bytes())[16:]
        labels = gzip.decompress((source / labels_name).read_bytes())[8:]
        seen: Counter[int] = Counter()
        kept = []
        for index, label in enumerate(labels):
            seen[label] += 1
            if seen[label] <= wanted:
                kept.append(index)
        images = b"".join(pixels[i * SIDE**2 : (i + 1) * SIDE**2] for i in kept)
        write_idx(here / images_name, [len(kept), SIDE, SIDE], images)
        write_idx(here / labels_name, [len(kept)], bytes(labels[i] for i in kept))


if __name__ == "__main__":
    main()
