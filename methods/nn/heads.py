"""Classifiers above the encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.nn.stateful import Stateful


class CosineHead(Stateful):
    """Logits are the cosines to one prototype for each class, divided by a temperature.

    The prototypes are projected onto the unit sphere after each step. Normalising them in the
    forward pass would give other gradients.
    """

    def __init__(self, width: int, classes: int, temperature: float = 0.05) -> None:
        super().__init__()
        self.weight = nn.Linear(width, classes, bias=False).weight
        self.temperature = temperature
        with torch.no_grad():
            self.after_step()

    @property
    def prototypes(self) -> Tensor:
        """[K, D] Unit vectors. In evaluation they are normalised, as they may be an average."""
        return self.weight if self.training else F.normalize(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        """[B, D] to [B, K]."""
        return self.logits(features, self.prototypes)

    def logits(self, features: Tensor, directions: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(features, dim=1, keepdim=True).clamp_min(1e-12)
        return F.linear(features, directions) / (lengths * self.temperature)

    def after_step(self) -> None:
        self.weight.div_(torch.linalg.vector_norm(self.weight, dim=1, keepdim=True))


class Linears(nn.Module):
    """Several linear layers as one product: [count, B, inputs] to [count, B, outputs]."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)
