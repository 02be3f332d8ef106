"""RTN: the Residual Transfer Network."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, GradientMethod, entropy
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.adversarial import ramp
from shiftbench.methods.nn.mmd import gaussian_kernels, quadratic_mmd
from shiftbench.methods.nn.precision import MixedPrecision


class Rtn(GradientMethod):
    """Unsupervised domain adaptation with residual transfer networks (Long et al., NeurIPS 2016).

    The source's classifier is the target's plus a small residual. Features and predictions are
    aligned together, and the target's entropy is minimised. It rejects by entropy.

    The weights are the official Caffe model's. Departures: that model is an AlexNet; the MMD is the
    quadratic estimate, with DAN's kernels.
    """

    designed_for = ("closed",)
    finetune_recipe = replace(
        TLLIB, steps=20_000, batch_size=64, lr=0.01, gamma=0.001, nesterov=False, crop="fixed"
    )
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        discrepancy: float = 1.0
        entropy: float = 0.1

    config: Config

    def build(self) -> None:
        classes = len(self.task.classes)
        self.neck = MixedPrecision(nn.Linear(self.encoder.width, 128), nn.ReLU())
        self.head = nn.Linear(128, classes)
        first, second = nn.Linear(classes, classes), nn.Linear(classes, classes)
        for layer in (first, second):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)
        self.residual = nn.Sequential(first, nn.ReLU(), second)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = torch.cat(self.embed(batch))
        logits = self.head(features)
        source, target = logits.chunk(2)
        fused = F.max_pool2d(features[:, :, None] * logits[:, None], 2, ceil_mode=True).flatten(1)
        return {
            "source": F.cross_entropy(source + self.residual(source), batch.source_labels),
            "entropy": self.config.entropy * ramp(batch.step / 200) * entropy(target).mean(),
            "discrepancy": self.config.discrepancy * quadratic_mmd(gaussian_kernels(fused)),
        }
