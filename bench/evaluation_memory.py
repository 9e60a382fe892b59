"""Measure eval-robust's peak memory on 1,000 to 10,000 samples, beyond the dataset's bytes."""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from contest import PROGRAMS, write_inputs
from safetensors.torch import load_file, save_file


def peak_megabytes(command: list[str], folder: Path) -> float:
    """From /proc, because the figure that wait4 gives starts at this process's size."""
    peak = 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
    assert process.returncode == 0
    return peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attack", default="apgd-ce")
    args = parser.parse_args()
    print("| samples | dataset, MB | peak, MB | beyond the dataset, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder / "inputs", "wrn-10-1", 1)
        weights = load_file(folder / "inputs")
        label = weights.pop("labels").item()
        del weights["images"]
        save_file(weights, folder / "weights")
        for samples in (1000, 3000, 10000):
            records = np.random.default_rng(0).integers(0, 256, (samples, 3073), np.uint8)
            records[:, 0] = label
            records.tofile(folder / "test_batch.bin")
            command = [str(PROGRAMS / "eval-robust"), "weights", "--arch=wrn-10-1", "--data=."]
            command += ["--no-normalize", f"--attack={args.attack}", "--steps=5", "--device=cpu"]
            peak, dataset = peak_megabytes(command, folder), records.nbytes / 2**20
            print(f"| {samples} | {dataset:.0f} | {peak:.0f} | {peak - dataset:.0f} |")


if __name__ == "__main__":
    main()
