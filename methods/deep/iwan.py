"""IWAN: Importance Weighted Adversarial Nets."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, entropy
from shiftbench.methods.base.adversarial import AdversarialMethod
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.adversarial import domain_loss, reverse
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Iwan(AdversarialMethod):
    """Importance weighted adversarial nets (Zhang, Ding, Li and Ogunbona, CVPR 2018).

    One discriminator finds the source images that look like the target, and a second aligns only
    those. It rejects by entropy.

    Departure, as in TLlib: both domains share one feature extractor.

    On frozen ResNet-50 features its mean on Office-31 is below source-only's, though it wins on the
    four pairs with amazon: it loses much between dslr and webcam. Its losses and gradients are
    tested against their formulas.
    """

    designed_for = ("partial",)
    finetune_recipe = replace(TLLIB, batch_size=36, lr=0.001, gamma=0.001, weight_decay=1e-3)
    dataset_defaults = {
        "office31": {"lr": 0.0003},
        "officehome": {"steps": 30_000},
        "visda": {"lr": 0.0003, "crop": "centre"},
    }
    joint_pass = True

    @dataclass(frozen=True)
    class Config(AdversarialMethod.Config):
        weighing: float = 4.5
        """The weight of the first discriminator's loss."""
        domain: float = 3.0
        entropy: float = 0.1

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width, norm=True, relu=True)
        self.head = nn.Linear(WIDTH, len(self.task.classes))
        self.weigher, self.critic = self.new_critic(), self.new_critic()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        both = torch.cat([source, target])
        opinions = self.weigher(both.detach())
        weights = 1 - opinions.detach()[: len(source), 0].sigmoid()
        verdicts = self.critic(reverse(both, self.strength(batch)))
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "weighing": self.config.weighing * domain_loss(opinions) / 2,
            "domain": self.config.domain
            * domain_loss(verdicts, weights / (weights.mean() + 1e-5))
            / 2,
            "entropy": self.config.entropy * entropy(self.head(target)).mean(),
        }
