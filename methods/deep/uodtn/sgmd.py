"""UODTN's matching discrepancies on their own, as closed-set methods."""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from shiftbench.methods.base import Batch, Stage
from shiftbench.methods.deep.uodtn.paired import RECIPE, Paired, agreement, matching_discrepancy


class Sgmd(Paired):
    """Semantic-guided matching discrepancy (Zhuo, Wang, Cui and Huang, CVPR 2019).

    Match each target image to a source image, and draw together the pairs whose predictions agree.

    Departures: the weight is that of the released logs, not the script's default; on frozen
    features an adapter trains; rejection, which the paper does not have, is by entropy.
    """

    designed_for = ("closed",)
    finetune_recipe = frozen_recipe = replace(RECIPE, steps=3000, batch_size=32)
    capturable = True

    @dataclass(frozen=True)
    class Config(Paired.Config):
        adapter: bool = True
        discrepancy: NonNegativeFloat = 0.01
        """λ_d"""
        gate: float = 0.6
        """τ: a pair counts if its agreement is higher."""

    config: Config

    def build(self) -> None:
        self.head = nn.Linear(self.encoder.width, len(self.task.classes))

    def stages(self) -> list[Stage]:
        return [self.paired_stage(self.losses, {self.head: 10.0} | self.encoder_rates(5))]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        logits = self.head(source)
        gate = agreement(logits.softmax(1), self.head(target).softmax(1)) > self.config.gate
        return {
            "source": F.cross_entropy(logits, batch.source_labels),
            "discrepancy": self.config.discrepancy * matching_discrepancy(source, target, gate),
        }


Pmd = Sgmd.preset(
    "pmd",
    "Population matching discrepancy (Chen et al., NeurIPS 2017): `sgmd` with no gate.",
    discrepancy=0.005,
    gate=-1.0,
)
