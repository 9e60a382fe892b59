"""Show where the time of one PGD-10 attack goes in Temper, by kind of layer."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from contest import PROGRAMS, write_inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="preact-resnet-18")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder) / "inputs.safetensors"
        write_inputs(inputs, args.arch, args.batch)
        command = [str(PROGRAMS / "bench-worker"), "layers", str(inputs), args.arch, "cpu"]
        subprocess.run([*command, args.precision], check=True)


if __name__ == "__main__":
    main()
