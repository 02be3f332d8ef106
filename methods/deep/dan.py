"""DAN: the Deep Adaptation Network."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shiftbench.methods.base import Batch, GradientMethod
from shiftbench.methods.catalogue.recipe import TLLIB
from shiftbench.methods.nn.mmd import gaussian_kernels, linear_mmd, quadratic_mmd
from shiftbench.methods.nn.necks import WIDTH, bottleneck


class Dan(GradientMethod):
    """Learning transferable features with deep adaptation networks (Long et al., ICML 2015).

    Minimise the MMD between the domains under five Gaussian kernels. It rejects by entropy.

    Departures, as in TLlib: one layer is adapted, and the kernels' weights are not learnt.

    On frozen ResNet-50 features it only ties with source-only on Office-31. Its loss and gradient
    are tested against the formula.
    """

    designed_for = ("closed",)
    finetune_recipe = TLLIB
    dataset_defaults = {"visda": {"crop": "centre"}}
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        discrepancy: float = 1.0
        linear: bool = True
        """Use the linear-time estimate, and not the quadratic one."""

    config: Config

    def build(self) -> None:
        self.neck = bottleneck(self.encoder.width, relu=True, dropout=True)
        self.head = nn.Linear(WIDTH, len(self.task.classes))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        estimate = linear_mmd if self.config.linear else quadratic_mmd
        mmd = estimate(gaussian_kernels(torch.cat([source, target])))
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "discrepancy": self.config.discrepancy * mmd,
        }
