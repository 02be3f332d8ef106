"""Choose the device and the precision in which large layers run."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch


def local_device() -> torch.device:
    """Return this process's GPU if it has one, and otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


@cache
def has_bf16(device: torch.device) -> bool:
    """Return whether bf16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def bf16_autocast(inputs: torch.Tensor, wanted: bool = True) -> AbstractContextManager[object]:
    """Return a context for bf16 where it is native, unless a Trainer has chosen a precision."""
    device = inputs.device
    chosen = inputs.dtype != torch.float32 or torch.is_autocast_enabled(device.type)
    if chosen or not (wanted and has_bf16(device)):
        return nullcontext()
    # Autocast's cache of weights would be frozen into a CUDA graph.
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
