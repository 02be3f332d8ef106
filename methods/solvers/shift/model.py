"""What `shift` has learnt, which is all that a new image needs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.methods.base import Predictions
from shiftbench.methods.solvers.shift.neighbours import BLOCK, ROUNDING, Graph
from shiftbench.methods.solvers.shift.space import Space

TEMPERATURE = 0.1
"""Of the confidence. No decision depends on it."""


@dataclass(frozen=True)
class Match:
    """[N] each: an image's nearest prototype, and its cosines to that and to the next."""

    labels: Tensor
    best: Tensor
    second: Tensor
    confidence: Tensor

    @classmethod
    def of(cls, smooth: Tensor, prototypes: Tensor) -> Self:
        parts = []
        for block in smooth.split(max(1, BLOCK // len(prototypes))):
            cosines = block @ prototypes.T
            top = cosines.topk(2)
            confidence = (cosines / TEMPERATURE).softmax(1).amax(1)
            parts.append((top.indices[:, 0], *top.values.T, confidence))
        return cls(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Model:
    """Its fields are those of a saved model, and so cannot change without a migration."""

    centres: Tensor
    axes: Tensor
    members: Tensor
    """[N, d] The target's images in that space."""
    spread: Tensor
    """[N, d] The same after one pass of averaging."""
    reach: Tensor
    """[N]"""
    neighbours: Tensor
    """[] k"""
    prototypes: Tensor
    """[K, d]"""
    strangers: Tensor
    """[U, d] The target's images that are labelled unknown."""
    threshold: Tensor
    """[] The cosine that a known image exceeds."""

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(**{field.name: tensors[field.name] for field in fields(cls)})

    def predict(self, features: Tensor) -> Predictions:
        """Return the predictions for new [N, D] target features."""
        return self.decide(self.smooth(features))

    def logits(self, features: Tensor) -> Tensor:
        """Return the [N, K] logits of new target features."""
        return self.smooth(features) @ self.prototypes.T / TEMPERATURE

    def smooth(self, features: Tensor) -> Tensor:
        """Average each new image with its neighbours in the target, and not with other new ones."""
        unit = Space(self.centres, self.axes).target(features)
        graph = Graph.to(self.members, unit, int(self.neighbours))
        weight = graph.weights(self.reach).sum(1, keepdim=True)
        is_new = graph.cosines[:, :1] < 1 - ROUNDING  # A member is among its neighbours already.
        return F.normalize(weight * graph.mean(self.spread, self.reach) + is_new * unit)

    def decide(self, smooth: Tensor) -> Predictions:
        match = Match.of(smooth, self.prototypes)
        bar = self.threshold.expand(len(smooth))
        if len(self.strangers):
            bar = bar.maximum(Graph.to(self.strangers, smooth, 0).reach)
        return Predictions(match.labels, match.confidence, bar - match.best, match.best <= bar)
