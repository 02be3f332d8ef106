"""DANN: the Domain-Adversarial Neural Network."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch
from shiftbench.methods.base.adversarial import AdversarialMethod
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.adversarial import domain_loss, reverse
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Dann(AdversarialMethod):
    """Domain-adversarial training of neural networks (Ganin et al., JMLR 2016).

    A discriminator learns to tell the domains apart, and the features learn to defeat it. This is
    TLlib's form. It rejects by entropy.

    On frozen ResNet-50 features it does not beat source-only on Office-31. Its loss and the sign
    and strength of its reversed gradient are tested against the formula; only the bottleneck can
    move there.
    """

    designed_for: ClassVar[tuple[str, ...]] = ("closed",)
    finetune_recipe = replace(TLLIB, steps=20_000, lr=0.01, gamma=0.001, weight_decay=1e-3)
    dataset_defaults = {
        "officehome": {"steps": 30_000},
        "visda": {"steps": 30_000, "crop": "centre"},
    }
    joint_pass = True

    @dataclass(frozen=True)
    class Config(AdversarialMethod.Config):
        domain: float = 1.0
        """The weight of the domain loss."""

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width, norm=True, relu=True)
        self.head = nn.Linear(WIDTH, len(self.task.classes))
        self.critic = self.new_critic(batch_norm=True)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        verdicts = self.critic(reverse(torch.cat([source, target]), self.strength(batch)))
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "domain": self.config.domain * domain_loss(verdicts) / 2,
        }
