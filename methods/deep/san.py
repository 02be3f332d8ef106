"""SAN: the Selective Adversarial Network."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, entropy
from shiftbench.methods.base.adversarial import AdversarialMethod
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.adversarial import domain_loss, reverse
from shiftbench.methods.nn.heads import Linears
from shiftbench.methods.nn.necks import WIDTH, bottleneck
from shiftbench.methods.nn.precision import MixedPrecision


class San(AdversarialMethod):
    """Partial transfer learning with selective adversarial networks (Cao et al., CVPR 2018).

    Each class has its own discriminator, which sees each image as much as it seems to be of that
    class. Rare classes are aligned less. It rejects by entropy.

    The weighting is the official code's. Departure: the test uses one crop, not ten.
    """

    designed_for = ("partial",)
    version = 2
    finetune_recipe = replace(TLLIB, steps=50_000, batch_size=36, gamma=0.001, crop="fixed")
    joint_pass = True

    @dataclass(frozen=True)
    class Config(AdversarialMethod.Config):
        domain: float = 1.0
        entropy: float = 0.2

    config: Config

    def build(self) -> None:
        classes, width = len(self.task.classes), self.critic_width
        self.neck = bottleneck(self.encoder.width)
        self.head = nn.Linear(WIDTH, classes)
        self.critics = MixedPrecision(
            *(Linears(classes, WIDTH, width), nn.ReLU(), HalfDropout()),
            *(Linears(classes, width, width), nn.ReLU(), HalfDropout()),
            Linears(classes, width, 1),
        )

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = torch.cat(self.embed(batch))
        logits = self.head(features)
        shares = logits.detach().softmax(1).T.contiguous()[:, :, None]
        frequencies = shares.mean(1, keepdim=True)
        strengths = self.strength(batch) * frequencies / frequencies.max()
        verdicts = self.critics(reverse(shares * features, strengths))[:, :, 0].T
        return {
            "source": F.cross_entropy(logits.chunk(2)[0], batch.source_labels),
            "domain": self.config.domain * len(shares) * domain_loss(verdicts) / 2,
            "entropy": self.config.entropy * entropy(logits).mean(),
        }


class HalfDropout(nn.Dropout):
    """One random word decides eight units. A draw for each would be half of a CPU's step."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p != 0.5 or input.is_cuda:
            return super().forward(input)
        words = torch.empty(-(-input.numel() // 8), dtype=torch.int64).random_()
        factors = words.view(torch.uint8)[: input.numel()].bitwise_and_(2)  # 0 or 2
        return input * factors.view(input.shape).to(input.dtype)
