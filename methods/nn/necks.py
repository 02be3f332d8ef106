"""Bottlenecks between the encoder and the heads."""

from torch import nn

from shiftbench.methods.nn.precision import MixedPrecision

WIDTH = 256


def bottleneck(
    width: int, norm: bool = False, relu: bool = False, dropout: bool = False
) -> MixedPrecision:
    """A linear layer to `WIDTH`, and then BatchNorm, ReLU and dropout, if asked for."""
    after = [(norm, nn.BatchNorm1d(WIDTH)), (relu, nn.ReLU()), (dropout, nn.Dropout())]
    return MixedPrecision(nn.Linear(width, WIDTH), *(layer for wanted, layer in after if wanted))
