"""Linear classifiers as rows, which a graph network can write and be fitted to."""

import torch
from torch import Tensor, nn


class Classifiers(nn.Module):
    """A linear head in two parts, as the known and the new classes learn at different rates."""

    def __init__(self, known: int, new: int, width: int) -> None:
        super().__init__()
        self.known, self.new = nn.Linear(width, known), nn.Linear(width, new)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.known(features), self.new(features)], 1)


def as_rows(layer: nn.Linear) -> Tensor:
    """[outputs, D + 1] Each output's weights and then its bias."""
    return torch.cat([layer.weight, layer.bias[:, None]], 1)


def regression(rows: Tensor, wanted: Tensor) -> Tensor:
    """ℓ: half the mean squared distance between rows, and 0 if there are none."""
    return (rows - wanted).square().sum() / (2 * max(1, len(rows)))
