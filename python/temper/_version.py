"""Refuses another PyTorch than the engine was compiled for, before the engine loads."""

import torch

from temper._built import CUDA, TORCH, VERSION

__all__ = ["VERSION"]

_release = ".".join(torch.__version__.split(".")[:2])
_cuda = (torch.version.cuda or "").split(".")[0]
if _release != TORCH or CUDA not in ("", _cuda):
    raise ImportError(
        f"Temper was built for PyTorch {TORCH}{CUDA and f' with CUDA {CUDA}'}, but this is "
        f"{torch.__version__}. Install the wheel temper_robust-{VERSION}+torch{_release}"
        f"{_cuda and f' (with .cu{_cuda} for a GPU)'}, which python/make-wheel makes, or build "
        "Temper again with `pip install --no-cache-dir --force-reinstall --no-deps` and its URL."
    )
