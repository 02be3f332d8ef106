"""STA: Separate To Adapt."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, Predictions, Recipe, Role, Stage, entropy
from shiftbench.methods.base.adversarial import AdversarialMethod
from shiftbench.methods.nn.adversarial import domain_loss, ramp, reverse
from shiftbench.methods.nn.heads import Linears
from shiftbench.methods.nn.necks import WIDTH
from shiftbench.methods.nn.precision import MixedPrecision

PHASES = (500, 400, 1500, 400)
"""The steps of each stage's two phases."""
PICKED = 2
"""How many images of a batch are taken as surely known, or as surely unknown."""


class Sta(AdversarialMethod):
    """Separate to adapt (Liu, Cao, Long, Wang and Yang, CVPR 2019).

    One-against-rest heads pick the most and the least familiar target images, which teach a
    classifier of known against unknown. Its verdicts then weigh an adversarial alignment.

    It keeps its own recipe on both tracks. Departure: the backbone is not reloaded for the second
    stage; the first leaves its weights alone, but has moved BatchNorm's statistics.

    On frozen ResNet-50 features its H-score on Office-31 is below source-only's, though its OS is
    higher: it rejects too little, as the unknown output learns only in the last 400 steps. Both
    stages' losses are tested against their formulas.
    """

    designed_for = ("open",)
    finetune_recipe = frozen_recipe = Recipe(
        sum(PHASES), 32, 0.001, schedule="step", balanced=False
    )

    @dataclass(frozen=True)
    class Config(AdversarialMethod.Config):
        domain: float = 0.3
        entropy: float = 0.1
        unknown: float = 0.3
        """The weight of the last phase's pull towards the unknown output."""

    config: Config

    def build(self) -> None:
        classes, width = len(self.task.classes), self.encoder.width
        self.experts = MixedPrecision(
            *(
                nn.Linear(width, classes * WIDTH),
                nn.BatchNorm1d(classes * WIDTH),
                nn.LeakyReLU(0.2),
            ),
            nn.Unflatten(1, (classes, WIDTH)),
        )
        self.expert_heads = Linears(classes, WIDTH, 1)
        self.separator = MixedPrecision(
            nn.Linear(width, WIDTH), nn.LeakyReLU(0.2), nn.Linear(WIDTH, 2)
        )
        self.bottleneck = MixedPrecision(
            nn.Linear(width, WIDTH), nn.BatchNorm1d(WIDTH), nn.LeakyReLU(0.2)
        )
        self.head = nn.Linear(WIDTH, classes + 1)
        self.critic = self.new_critic(batch_norm=True, leak=0.2)

    def stages(self) -> list[Stage]:
        first = replace(self.recipe, steps=sum(PHASES[:2]))
        second = replace(self.recipe, steps=sum(PHASES[2:]), lr=self.recipe.lr / 2)
        separating = dict.fromkeys([self.experts, self.expert_heads, self.separator], 1.0)
        adapting = dict.fromkeys([self.neck, self.bottleneck, self.head, self.critic], 1.0)
        adapting[self.encoder] = self.recipe.backbone_factor
        return [
            self.stage(self.separate, first, separating),
            self.stage(self.losses, second, adapting),
        ]

    def in_second_phase(self, batch: Batch, first: int, second: int) -> Tensor:
        """Return whether a step is past its stage's first phase, given the paper's two lengths."""
        return batch.step * (first + second) >= first * self.stage_schedule.stage.recipe.steps

    def familiarity(self, features: Tensor) -> Tensor:
        """[B, K] The logit of each class against the rest."""
        return self.expert_heads(self.experts(features).transpose(0, 1))[:, :, 0].T

    def separate(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        logits = self.familiarity(source)
        one_hot = torch.zeros_like(logits).scatter(1, batch.source_labels[:, None], 1)
        with torch.no_grad():
            order = self.familiarity(target).sigmoid().sum(1).argsort(descending=True)
        known, unknown = (
            self.separator(target.index_select(0, rows))
            for rows in (order[:PICKED], order[-PICKED:])
        )
        errors = -known.log_softmax(1)[:, 0].mean() - unknown.log_softmax(1)[:, 1].mean()
        return {
            "experts": F.binary_cross_entropy_with_logits(logits, one_hot, reduction="sum")
            / len(source),
            "separator": self.in_second_phase(batch, *PHASES[:2]) * errors,
        }

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config, features = self.config, self.embed(batch)
        known = self.separator(features[1].detach()).softmax(1)[:, 0].detach()
        source, target = map(self.bottleneck, features)
        logits = self.head(target)
        verdicts = self.critic(reverse(torch.cat([source, target]), ramp(batch.step / 500)))
        strangest = logits.index_select(0, known.argsort()[:PICKED])
        last_phase = self.in_second_phase(batch, *PHASES[2:])
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "domain": config.domain * domain_loss(verdicts, target=known),
            "entropy": config.entropy * (known * entropy(logits)).mean(),
            "unknown": -config.unknown * strangest.log_softmax(1)[:, -1].mean() * last_phase,
        }

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits of the known classes, without the output for unknown images."""
        return self.head(self.bottleneck(self.neck(self.encoder(inputs))))[:, :-1]

    def decide(self, features: Tensor, role: Role) -> Predictions:
        logits = self.head(self.bottleneck(features))
        return Predictions.from_scores(logits[:, :-1], unknown=logits[:, -1])
