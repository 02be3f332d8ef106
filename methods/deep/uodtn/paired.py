"""What UODTN's family shares: its recipe, its trainable layers and its matched pairs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base import Batch, GradientMethod, Recipe, Requirements, Stage
from shiftbench.methods.deep.uodtn.matching import match
from shiftbench.methods.nn.encoders import Backbone

RECIPE = Recipe(lr=1e-3, weight_decay=1e-4, schedule="step", balanced=False)


class Paired(GradientMethod):
    """Its layers are linear on features of their own length, so both tracks use its own recipe."""

    requirements = Requirements(whole_domains=True)

    def encoder_rates(self, last: float) -> dict[nn.Module, float]:
        """A ResNet trains only its last two stages. Any other backbone trains whole."""
        rates = {self.neck: 10.0}  # This is the rate of a new layer.
        if not isinstance(self.encoder, Backbone):
            return rates | {self.encoder: 10.0}
        blocks = dict(self.encoder.network.named_children())
        if "layer3" in blocks and "layer4" in blocks:
            return rates | {blocks["layer3"]: 1.0, blocks["layer4"]: last}
        return rates | {self.encoder: 1.0}

    def paired_stage(
        self, losses: Callable[[Batch], dict[str, Tensor]], trains: dict[nn.Module, float]
    ) -> Stage:
        """Return a stage whose batches are matched pairs."""
        return replace(self.stage(losses, trains=trains), find_pairs=self.match_pairs)

    def match_pairs(self) -> Ints:
        """Return [P, 2] source and target rows, matched by their features before any training."""
        labelled, source = np.flatnonzero(self.task.source.labels >= 0), self.features("source")
        if len(labelled) < len(source):  # Otherwise this would copy gigabytes for nothing.
            source = source[labelled]
        pairs = match(source, self.features("target"), self.seed)
        pairs[:, 0] = labelled[pairs[:, 0]]
        return pairs


def agreement(source: Tensor, target: Tensor) -> Tensor:
    """[B] s: the chance that a pair has one class, from its [B, K] probabilities."""
    return (source * target).sum(1)


def matching_discrepancy(source: Tensor, target: Tensor, gate: Tensor) -> Tensor:
    """The mean distance, not squared, between the [B, D] features of the pairs that pass."""
    return (gate * (source - target).norm(dim=1)).sum() / (gate.sum() + 1e-4)
