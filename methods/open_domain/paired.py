"""What UODTN's family shares: its recipe, its trainable layers and its matched pairs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from methods import Batch, GradientMethod, Recipe, Stage
from methods.parts.encoders import Adapter, Backbone
from methods.parts.matching import match

RECIPE = Recipe(rate=1e-3, weight_decay=1e-4, schedule="step", balanced=False)


class Paired(GradientMethod):
    """Its layers are linear on features of their own length, so both tracks use its own recipe."""

    def encoder_rates(self, last: float) -> dict[nn.Module, float]:
        """A ResNet trains only its last two stages. Any other backbone trains whole."""
        if isinstance(self.encoder, Adapter):
            return {self.encoder: 10.0}  # The rate of a new layer.
        network = self.encoder.network if isinstance(self.encoder, Backbone) else self.encoder
        stages = dict(network.named_children())
        if "layer3" in stages and "layer4" in stages:
            return {stages["layer3"]: 1.0, stages["layer4"]: last}
        return {self.encoder: 1.0}

    def paired_stage(
        self, losses: Callable[[Batch], dict[str, Tensor]], trains: dict[nn.Module, float]
    ) -> Stage:
        """Batches of matched pairs. They are matched once, by the features before any training."""
        labelled, source = np.flatnonzero(self.task.source.labels >= 0), self.features("source")
        if len(labelled) < len(source):  # Otherwise this would copy gigabytes for nothing.
            source = source[labelled]
        pairs = match(source, self.features("target"), self.data.seed)
        pairs[:, 0] = labelled[pairs[:, 0]]
        return replace(self.stage(losses, trains=trains), pairs=pairs)


def agreement(source: Tensor, target: Tensor) -> Tensor:
    """[B] s: the chance that a pair has one class, from its [B, K] probabilities."""
    return (source * target).sum(1)


def matching_discrepancy(source: Tensor, target: Tensor, gate: Tensor) -> Tensor:
    """The mean distance, not squared, between the [B, D] features of the pairs that pass."""
    return (gate * (source - target).norm(dim=1)).sum() / (gate.sum() + 1e-4)
