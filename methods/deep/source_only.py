"""No adaptation."""

import torch.nn.functional as F
from torch import Tensor

from shiftbench.methods.base import Batch, GradientMethod


class SourceOnly(GradientMethod):
    """A cosine classifier trained on the source alone, which rejects by entropy.

    This is UniOOD's baseline (Deng and Jia, 2023) and DANCE's control: it has DANCE's head, recipe
    and test rule. No target image enters the network in training, where it would move BatchNorm's
    statistics.

    Departures: TLlib's baseline of the same name has a linear head, another recipe and a threshold
    on the largest probability, so its figures are not comparable.
    """

    designed_for = ("closed", "partial", "open", "universal", "weak", "open-domain")
    domains = ("source",)
    capturable = True

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"source": F.cross_entropy(self(batch.source), batch.source_labels)}
