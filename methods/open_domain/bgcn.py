"""Joint training with the plain balance constraint."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from methods import Batch, Stage
from methods.open_domain.paired import matching_discrepancy
from methods.open_domain.zgcn import Zgcn


class Bgcn(Zgcn):
    """`zgcn`, then trained on both domains with a reward for giving the target to new classes.

    A baseline of Zhuo et al. (CVPR 2019). As in their code, the reward has no logarithm.

    Departure: it trains on the whole target. The released script reads a list from which the images
    of new classes were removed by their labels.
    """

    @dataclass(frozen=True)
    class Config(Zgcn.Config):
        balance: NonNegativeFloat = 0.4
        """λ_b"""
        discrepancy: NonNegativeFloat = 0.0
        """λ_d"""

    config: Config

    def stages(self) -> list[Stage]:
        return [*super().stages(), self.paired_stage(self.joint_losses, self.joint_rates())]

    def joint_rates(self) -> dict[nn.Module, float]:
        return {self.head.known: 5.0, self.head.new: 2.0} | self.encoder_rates(2)

    def joint_losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        new_mass = self.head(target).softmax(1)[:, self.known :].sum(1)
        distance = matching_discrepancy(source, target, torch.ones_like(new_mass))
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "balance": -self.config.balance * new_mass.mean(),
            "discrepancy": self.config.discrepancy * distance,
        }


class PmdBgcn(Bgcn):
    """`bgcn` that also draws every matched pair together. On frozen features an adapter trains."""

    @dataclass(frozen=True)
    class Config(Bgcn.Config):
        adapter: bool = True
        discrepancy: NonNegativeFloat = 0.1
