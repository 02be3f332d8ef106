"""Average each image with those that count it among their nearest, as it does them."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

BLOCK = 2**24
"""The most cosines that are held at once."""
ROUNDING = 1e-4


@dataclass(frozen=True)
class Graph:
    """From some unit vectors to the `members`."""

    places: Tensor
    """[N, k + 1] The nearest members. A member's nearest is itself."""
    cosines: Tensor

    @classmethod
    def to(cls, members: Tensor, unit: Tensor, count: int) -> Self:
        blocks = unit.split(max(1, BLOCK // len(members)))
        nearest = [(block @ members.T).topk(min(count + 1, len(members))) for block in blocks]
        return cls(
            torch.cat([it.indices for it in nearest]), torch.cat([it.values for it in nearest])
        )

    @property
    def reach(self) -> Tensor:
        """[N] The cosine of the farthest neighbour."""
        return self.cosines[:, -1]

    def weights(self, reach: Tensor) -> Tensor:
        """[N, k + 1] The cosine of each mutual neighbour, given the members' own reach.

        So where a class has fewer than k images, the strangers that fill the list count little.
        """
        return self.cosines.relu() * (self.cosines >= reach[self.places] - ROUNDING)

    def mean(self, values: Tensor, reach: Tensor) -> Tensor:
        """[N, D] Of the members' values, over the mutual neighbours."""
        weights = self.weights(reach)
        total = sum(
            weights[:, i, None] * values[self.places[:, i]] for i in range(weights.shape[1])
        )
        return total / weights.sum(1, keepdim=True).clamp(min=1e-12)
