"""Chooses the nvcc for Temper's kernels, if there is one that fits the user's PyTorch."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from conda_forge import fetch
from target import PyTorch

# What Temper's and PyTorch's headers include.
TRIAL = """
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <nccl.h>
#include <cmath>
#include <memory>
__global__ void nothing() {}
"""


def installed_nvcc(torch: PyTorch) -> str | None:
    """The first on PATH or in CUDA_HOME that has the major version of PyTorch's CUDA."""
    for folders in None, f"{os.environ.get('CUDA_HOME')}/bin":
        nvcc = shutil.which("nvcc", path=folders)
        said = nvcc and subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
        if said and f"release {torch.cuda.split('.')[0]}." in said:
            return nvcc
    return None


def targets(torch: PyTorch) -> str:
    """nvcc's flags for TORCH_CUDA_ARCH_LIST, or else for the machine's cards or the usual ones."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    flags = []
    for card in listed or torch.cards or ["8.0", "9.0+PTX"]:
        if not re.fullmatch(r"\d+\.\d[af]?(\+PTX)?", card):
            sys.exit(f"TORCH_CUDA_ARCH_LIST has '{card}', but Temper needs numbers, as in 9.0+PTX.")
        number = card.removesuffix("+PTX").replace(".", "")
        kinds = ["sm", "compute"] if card.endswith("+PTX") else ["sm"]
        flags += [f"-gencode arch=compute_{number},code={kind}_{number}" for kind in kinds]
    return " ".join(flags)


def headers(torch: PyTorch) -> list[str]:
    """Of cuBLAS, NCCL and the like, from the packages that came with PyTorch."""
    return sorted(map(str, Path(torch.folder).parent.glob("nvidia/*/include")))


def fault_of(nvcc: str, torch: PyTorch, compiler: str, work: Path) -> str:
    (work / "trial.cu").write_text(TRIAL)
    command = [nvcc, "-ccbin", compiler, "-std=c++20", *targets(torch).split(), "trial.cu", "-c"]
    command += [f"-isystem={folder}" for folder in headers(torch)]
    trial = subprocess.run(command, cwd=work, capture_output=True, text=True)
    return f"{nvcc} fails: {trial.stderr}" if trial.returncode else ""


def choose(torch: PyTorch, compiler: str, work: Path, required: bool) -> str | None:
    """The machine's own, or else one that is fetched, if it is required or there is a card."""
    nvcc = installed_nvcc(torch)
    fault = fault_of(nvcc, torch, compiler, work) if nvcc else "there is no nvcc"
    if fault and (required or torch.cards):
        try:
            fetch([f"cuda-version {torch.cuda}.*", "cuda-nvcc-impl"], work / "cuda")
            nvcc = str(work / "cuda/bin/nvcc")
            fault = fault_of(nvcc, torch, compiler, work)
        except OSError as error:
            fault += f", and none could be fetched: {error}"
    if fault and required:
        sys.exit(f"Temper's kernels need the nvcc of CUDA {torch.cuda}, but {fault}")
    if fault:
        print(f"A GPU will work at the level plain, since {fault}")
    return None if fault else nvcc
