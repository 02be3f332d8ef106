"""bf16 for large layers, where the hardware has it. Heads and losses stay in float32."""

from functools import cache

import torch
from torch import Tensor, nn


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    # Autocast's cache of weights would be frozen into a CUDA graph.
    return torch.autocast(
        device.type, torch.bfloat16, wanted and has_bf16(device), cache_enabled=False
    )


class Wide(nn.Sequential):
    """Layers whose products are large enough to gain from bf16. They use it in training only."""

    def forward(self, input: Tensor) -> Tensor:
        with mixed_precision(input.device, self.training):
            return super().forward(input).float()
