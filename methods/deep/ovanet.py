"""OVANet: the One-vs-All Network."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, CosineHead, GradientMethod, Predictions, Role


class Ovanet(GradientMethod):
    """One-vs-all network for universal domain adaptation (Saito and Saenko, ICCV 2021).

    Each class learns its border to the nearest other class. An image outside the border of its
    likeliest class is rejected, so there is no threshold to choose.

    Departures: logarithms come from logits, and need no guard; on frozen features both heads are
    cosine heads. We inferred that by matching UniOOD's figures, not from its code.
    """

    designed_for = ("open", "universal")
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        entropy: float = 0.1

    config: Config

    def build(self) -> None:
        classes, width = len(self.task.classes), self.embedding_width()
        self.cosine = self.track == "frozen"
        self.head = (
            CosineHead(width, classes) if self.cosine else nn.Linear(width, classes, bias=False)
        )
        self.open_head = CosineHead(width, 2 * classes)

    def inside(self, features: Tensor) -> Tensor:
        """[B, K] The logit of each class against the rest. A pair's softmax needs only its gap."""
        outside, inside = self.open_head.prototypes.chunk(2)
        gap = inside - outside
        return self.open_head.logits(features, gap) if self.cosine else F.linear(features, gap)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        of_source, of_target = self.inside(source), self.inside(target)
        own = batch.source_labels[:, None]
        hardest = of_source.scatter(1, own, -torch.inf).max(1).values
        binary_entropy = F.softplus(of_target) - of_target * of_target.sigmoid()
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "borders": (F.softplus(-of_source.gather(1, own)[:, 0]) + F.softplus(hardest)).mean()
            / 2,
            "entropy": self.config.entropy * binary_entropy.mean(),
        }

    def decide(self, features: Tensor, role: Role) -> Predictions:
        logits = self.head(features)
        inside = self.inside(features).gather(1, logits.argmax(1, keepdim=True))[:, 0]
        return Predictions.from_logits(logits, (-inside).sigmoid(), inside < 0)
