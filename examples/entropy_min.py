"""A method in one file: shiftbench bench --method examples/entropy_min.py:EntropyMin"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from shiftbench.methods import Batch, GradientMethod, entropy


class EntropyMin(GradientMethod):
    """Entropy minimisation on the target (Grandvalet and Bengio, 2004)."""

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        weight: float = 0.1

    config: Config

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "entropy": self.config.weight * entropy(self.head(target)).mean(),
        }
