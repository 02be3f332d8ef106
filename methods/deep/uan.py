"""UAN: the Universal Adaptation Network."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, Predictions, Recipe, Role
from shiftbench.methods.base.adversarial import AdversarialMethod
from shiftbench.methods.nn.adversarial import domain_loss, reverse
from shiftbench.methods.nn.entropy import doubt
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Uan(AdversarialMethod):
    """Universal domain adaptation (You, Long, Cao, Wang and Jordan, CVPR 2019).

    An image is probably of a shared class if it is like the other domain, and, in the target, sure
    of its class. That weighs the alignment, and decides rejection.

    As in the official code, the cross-entropy takes probabilities for logits, and the threshold
    belongs to that model. Departure: images are squashed to a square, not cut to one.

    On frozen ResNet-50 features its H-score on Office-31 is far below source-only's: known images
    are classified well, but the paper's threshold rejects few unknown ones. Its losses and
    gradients are tested against their formulas, and the threshold has not been tuned.
    """

    designed_for = ("universal",)
    finetune_recipe = Recipe(steps=20_000, lr=0.001, schedule="step")
    dataset_defaults = {"officehome": {"lr": 0.01, "steps": 40_000}, "visda": {"steps": 30_000}}

    @dataclass(frozen=True)
    class Config(AdversarialMethod.Config):
        domain: float = 1.0
        threshold: float = -0.5
        """An image whose similarity minus its entropy is lower is rejected."""

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width)
        self.head = nn.Linear(WIDTH, len(self.task.classes))
        self.critic, self.weigher = self.new_critic(), self.new_critic()

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        both = torch.cat(self.embed(batch))
        source, target = self.head(both).chunk(2)
        opinions = self.weigher(both.detach())
        with torch.no_grad():
            of_source, of_target = opinions[:, 0].sigmoid().chunk(2)
            weights = rescale(doubt(source / 10) - of_source), rescale(of_target - doubt(target))
        verdicts = self.critic(reverse(both, self.strength(batch)))
        return {
            "source": F.cross_entropy(source.softmax(1), batch.source_labels),
            "domain": self.config.domain * domain_loss(verdicts, *weights),
            "weighing": domain_loss(opinions),
        }

    def decide(self, features: Tensor, role: Role) -> Predictions:
        logits = self.head(features)
        shared = self.weigher(features)[:, 0].sigmoid() - doubt(logits)
        return Predictions.from_logits(logits, -shared, shared < self.config.threshold)


def rescale(weights: Tensor) -> Tensor:
    """To start at 0 and have the mean 1. Equal weights all become 1."""
    shifted = weights - weights.min() + 1e-12
    return shifted / shifted.mean()
