"""ETN: the Example Transfer Network."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, Recipe, entropy
from shiftbench.methods.base.adversarial import AdversarialMethod
from shiftbench.methods.catalogue.recipe import FROZEN
from shiftbench.methods.nn.adversarial import domain_loss, reverse
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Etn(AdversarialMethod):
    """Learning to transfer examples for partial domain adaptation (Cao et al., CVPR 2019).

    An auxiliary classifier, whose outputs sum to "source", weighs each source image in both the
    classification and the alignment. It rejects by entropy.

    Departures: the released Office-Home recipe serves every dataset; frozen features get its
    learning rate too, as the losses diverge at UniOOD's.
    """

    designed_for = ("partial",)
    finetune_recipe = Recipe(steps=20_000, lr=0.001, schedule="step")
    frozen_recipe = replace(FROZEN, lr=0.001)

    @dataclass(frozen=True)
    class Config(AdversarialMethod.Config):
        domain: float = 1.0
        auxiliary_labels: float = 1.0
        auxiliary_domain: float = 10.0
        entropy: float = 0.2

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width)
        self.head = nn.Linear(WIDTH, len(self.task.classes))
        self.critic, self.auxiliary = self.new_critic(), self.new_critic(len(self.task.classes))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config, (source, target) = self.config, self.embed(batch)
        both = torch.cat([source, target])
        outputs = self.auxiliary(both.detach())
        leak = math.log(outputs.shape[1])
        leaky = F.pad(outputs[: len(source)], (0, 1), value=leak).softmax(1)[:, :-1]
        opinions = outputs.logsumexp(1, keepdim=True) - leak  # The logit of the sum of `leaky`.
        weights = (-opinions.detach()[: len(source), 0]).sigmoid() + 1e-12
        weights = weights / weights.mean()

        errors = F.cross_entropy(self.head(source), batch.source_labels, reduction="none")
        one_hot = torch.zeros_like(leaky).scatter(1, batch.source_labels[:, None], 1)
        labels = F.binary_cross_entropy_with_logits(leaky.logit(1e-6), one_hot, reduction="sum")
        verdicts = self.critic(reverse(both, self.strength(batch)))
        return {
            "source": (weights * errors).mean(),
            "domain": config.domain * domain_loss(verdicts, weights),
            "auxiliary_labels": config.auxiliary_labels * labels / len(source),
            "auxiliary_domain": config.auxiliary_domain * domain_loss(opinions),
            "entropy": config.entropy * entropy(self.head(target)).mean(),
        }
