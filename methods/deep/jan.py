"""JAN: the Joint Adaptation Network."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, GradientMethod
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.mmd import gaussian_kernels, quadratic_mmd, squared_distances
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Jan(GradientMethod):
    """Deep transfer learning with joint adaptation networks (Long et al., ICML 2017).

    Minimise the MMD under the product of a kernel on features and one on predictions. This is
    TLlib's form. It rejects by entropy.
    """

    designed_for = ("closed",)
    finetune_recipe = TLLIB
    dataset_defaults = {"visda": {"crop": "centre"}}
    joint_pass = True
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        discrepancy: float = 1.0

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width, norm=True, relu=True, dropout=True)
        self.head = nn.Linear(WIDTH, len(self.task.classes))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = torch.cat(self.embed(batch))
        logits = self.head(features)
        on_predictions = (squared_distances(logits.softmax(1)) / (-2 * 0.92**2)).exp()
        mmd = quadratic_mmd(gaussian_kernels(features) * on_predictions)
        return {
            "source": F.cross_entropy(logits.chunk(2)[0], batch.source_labels),
            "discrepancy": self.config.discrepancy * mmd,
        }
