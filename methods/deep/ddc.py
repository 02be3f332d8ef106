"""DDC: Deep Domain Confusion."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, GradientMethod
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Ddc(GradientMethod):
    """Deep domain confusion (Tzeng, Hoffman, Zhang, Saenko and Darrell, 2014).

    Draw the domains' mean features together in an added linear layer. It rejects by entropy.

    Departures: the loss and its weight are recalled from the paper, and were not checked against
    it; the original is an AlexNet, so this has DAN's recipe.

    On frozen ResNet-50 features it is far below source-only on Office-31. The loss is not scale-
    invariant, and at this weight it swamps the classification: on amazon→webcam, a weight of 0 or
    of 0.001 restores the accuracy. We keep the weight, as another would be chosen by target labels.
    On DINOv2-L's features it diverges within 1,000 steps on every pair, and so has no row there.
    """

    designed_for = ("closed",)
    finetune_recipe = TLLIB
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        discrepancy: float = 0.25

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width)
        self.head = nn.Linear(WIDTH, len(self.task.classes))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        gap = (source.mean(0) - target.mean(0)).square().sum()
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "discrepancy": self.config.discrepancy * gap,
        }
