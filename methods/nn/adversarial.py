"""Gradient reversal and domain discriminators."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.nn.precision import MixedPrecision


def reverse(x: Tensor, strength: Tensor | float = 1.0) -> Tensor:
    """x going forward; going backward, its gradient is multiplied by −strength."""
    return x.detach() - strength * (x - x.detach())


def ramp(x: Tensor) -> Tensor:
    """2/(1 + e⁻ˣ) − 1, which rises from 0 to 1."""
    return torch.tanh(x / 2)


def discriminator(
    width: int, outputs: int = 1, batch_norm: bool = False, leak: float = 0, hidden: int = 1024
) -> nn.Sequential:
    """Two hidden layers, with BatchNorm or else dropout. It gives the logit of "source"."""

    def layer(inputs: int) -> list[nn.Module]:
        linear, activation = nn.Linear(inputs, hidden), nn.LeakyReLU(leak)
        if batch_norm:
            return [linear, nn.BatchNorm1d(hidden), activation]
        return [linear, activation, nn.Dropout()]

    return MixedPrecision(*layer(width), *layer(hidden), nn.Linear(hidden, outputs))


def domain_loss(verdicts: Tensor, source: Tensor | float = 1, target: Tensor | float = 1) -> Tensor:
    """The source's mean weighted BCE plus the target's, from [2B, discriminators] logits."""
    of_source, of_target = verdicts.chunk(2)
    return (source * F.softplus(-of_source).mean(1) + target * F.softplus(of_target).mean(1)).mean()
