"""Makes PyTorch's Python side believe in the simulated devices. Python loads this as it starts."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

_library = ctypes.CDLL(None)
_clone_on_cpu = torch.UntypedStorage.clone


def _always(value: Any) -> Callable[..., Any]:
    return lambda *_arguments, **_keywords: value


def _exchange_device(index: int) -> int:
    before: int = _library.simulated_gpu_current()
    if index >= 0:
        _library.simulated_gpu_set_current(index)
    return before


def _seed(seed: int) -> None:
    _library.simulated_gpu_seed(ctypes.c_uint64(seed))


def _clone_storage(storage: Any) -> Any:
    """A build without CUDA cannot make such a storage by itself, which deepcopy needs."""
    if storage.device.type != "cuda":
        return _clone_on_cpu(storage)
    as_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return as_bytes.clone().untyped_storage()


vars(torch.cuda).update(
    _exchange_device=_exchange_device,
    _lazy_init=_always(None),
    _maybe_exchange_device=_exchange_device,
    current_device=lambda: _library.simulated_gpu_current(),
    device_count=_always(2),
    empty_cache=_always(None),
    get_device_capability=_always((9, 0)),
    get_device_name=_always("simulated GPU"),
    is_available=_always(True),
    is_bf16_supported=_always(True),
    is_current_stream_capturing=_always(False),
    is_initialized=_always(True),
    manual_seed=_seed,
    manual_seed_all=_seed,
    max_memory_reserved=lambda: _library.simulated_gpu_peak_bytes(0),
    set_device=lambda device: _exchange_device(torch.cuda._get_device_index(device)),
    synchronize=_always(None),
)
torch.UntypedStorage.clone = _clone_storage  # type: ignore[method-assign, assignment]
