"""Measure eval-robust's peak memory on 1,000 and on 10,000 samples, beyond the dataset's bytes."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from contest import PROGRAMS, write_inputs
from safetensors.torch import load_file, save_file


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
        for samples in (1000, 10000):
            records = np.random.default_rng(0).integers(0, 256, (samples, 3073), np.uint8)
            records[:, 0] = label
            records.tofile(folder / "test_batch.bin")
            command = [str(PROGRAMS / "eval-robust"), "weights", "--arch=wrn-10-1", "--data=."]
            command += ["--no-normalize", f"--attack={args.attack}", "--steps=5", "--device=cpu"]
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            peak, dataset = usage.ru_maxrss / 1024, records.nbytes / 2**20
            print(f"| {samples} | {dataset:.0f} | {peak:.0f} | {peak - dataset:.0f} |")


if __name__ == "__main__":
    main()
