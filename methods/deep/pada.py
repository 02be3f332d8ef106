"""PADA: Partial Adversarial Domain Adaptation."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from shiftbench.methods.base import Batch, Requirements, Stage
from shiftbench.methods.deep.dann import Dann
from shiftbench.methods.nn.adversarial import domain_loss, reverse


class Pada(Dann):
    """Partial adversarial domain adaptation (Cao, Ma, Long and Wang, ECCV 2018).

    DANN in which each source class counts as much as the target is predicted to have of it. This is
    TLlib's form. It rejects by entropy.
    """

    designed_for = ("partial",)
    requirements = Requirements(whole_domains=True)
    finetune_recipe = replace(Dann.finetune_recipe, batch_size=36, lr=0.002)
    dataset_defaults = {
        "officehome": {"steps": 30_000, "temperature": 0.01},
        "visda": {"steps": 10_000, "domain": 0.4, "crop": "centre"},
    }

    @dataclass(frozen=True)
    class Config(Dann.Config):
        temperature: PositiveFloat = 0.1
        interval: PositiveInt = 500
        """Steps between two estimates of the class weights."""

    config: Config

    def build(self) -> None:
        super().build()
        self.class_weights = nn.Buffer(torch.ones(len(self.task.classes)))

    def stages(self) -> list[Stage]:
        stage = self.stage(self.losses)
        return [replace(stage, refresh=self.weigh_classes, refresh_every=self.config.interval)]

    def weigh_classes(self) -> None:
        if self.global_step > 0:  # An untrained head says nothing about the target.
            logits = self.head(self.features("target"))
            shares = (logits / self.config.temperature).softmax(1).mean(0)
            self.class_weights.copy_(shares / shares.max())

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        weights = self.class_weights.index_select(0, batch.source_labels)
        errors = F.cross_entropy(self.head(source), batch.source_labels, reduction="none")
        verdicts = self.critic(reverse(torch.cat([source, target]), self.strength(batch)))
        return {
            "source": (weights * errors).sum() / weights.sum().clamp(min=1e-12),
            "domain": self.config.domain * domain_loss(verdicts, weights, weights.mean()) / 2,
        }
