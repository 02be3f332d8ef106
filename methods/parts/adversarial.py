"""Gradient reversal and domain discriminators."""

import torch
from torch import Tensor, nn

from methods.parts.precision import Wide


def reverse(x: Tensor, strength: Tensor | float = 1.0) -> Tensor:
    """x going forward; going backward, its gradient is multiplied by −strength."""
    return x.detach() - strength * (x - x.detach())


def ramp(x: Tensor) -> Tensor:
    """2/(1 + e⁻ˣ) − 1, which rises from 0 to 1."""
    return torch.tanh(x / 2)


def discriminator(
    width: int, outputs: int = 1, batch_norm: bool = False, leak: float = 0
) -> nn.Sequential:
    """Two hidden layers of 1024, with BatchNorm or else dropout. It gives the logit of "source"."""

    def layer(inputs: int) -> list[nn.Module]:
        linear, activation = nn.Linear(inputs, 1024), nn.LeakyReLU(leak)
        return (
            [linear, nn.BatchNorm1d(1024), activation]
            if batch_norm
            else [linear, activation, nn.Dropout()]
        )

    return Wide(*layer(width), *layer(1024), nn.Linear(1024, outputs))
