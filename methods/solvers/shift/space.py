"""The space in which `shift` compares images."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from shiftbench.methods.solvers.shift.neighbours import Graph

SAMPLE = 4096
"""Axes are found from this many images of a domain. Rows are in content order, so at random."""
BLOCK = 8192


@dataclass(frozen=True)
class Space:
    """Features to unit length, less their domain's centre, onto a few axes, to unit length."""

    centres: Tensor
    """[2, D] The source's and the target's."""
    axes: Tensor
    """[D, d]"""

    @classmethod
    def principal(cls, source: Tensor, target: Tensor, width: int, centring: float) -> Self:
        """A domain's mean holds its shift, but also its mix of classes. So it counts in part."""
        means = torch.stack([_unit_mean(source), _unit_mean(target)])
        centres = means.mean(0).lerp(means, centring)
        samples = [
            F.normalize(F.normalize(x[:SAMPLE]) - c)
            for x, c in zip((source, target), centres, strict=True)
        ]
        pooled = torch.cat([x / len(x) ** 0.5 for x in samples])
        return cls(centres, torch.svd_lowrank(pooled, min(width, *pooled.shape))[2])

    def whitened(self, deviations: list[Tensor], shrinkage: float) -> Self:
        """Shrink the directions along which images of one class differ, given as [N, d] sets."""
        scatter = torch.stack([x.T @ x / max(1, len(x)) for x in deviations]).sum(0)
        variances, directions = torch.linalg.eigh(scatter.double())
        scales = (variances.relu() + shrinkage * variances.sum().clamp(min=1e-6)).rsqrt()
        return type(self)(self.centres, self.axes @ (directions * scales).float())

    def source(self, features: Tensor) -> Tensor:
        return self._embed(features, self.centres[0])

    def target(self, features: Tensor) -> Tensor:
        return self._embed(features, self.centres[1])

    def _embed(self, features: Tensor, centre: Tensor) -> Tensor:
        parts = [(F.normalize(block) - centre) @ self.axes for block in features.split(BLOCK)]
        return F.normalize(torch.cat(parts))


def class_sums(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[K, D] Rows without a class are left out."""
    known = labels >= 0
    return values.new_zeros(classes, values.shape[1]).index_add_(0, labels[known], values[known])


def from_class_means(unit: Tensor, labels: Tensor, classes: int) -> Tensor:
    unit, labels = unit[labels >= 0], labels[labels >= 0]
    return unit - class_sums(unit, labels, classes)[labels] / labels.bincount()[labels, None]


def from_neighbours(unit: Tensor, count: int) -> Tensor:
    """Without labels, an image's neighbours stand for its class."""
    graph = Graph.to(unit[:SAMPLE], unit[:SAMPLE], count)
    return unit[:SAMPLE] - graph.mean(unit, graph.reach)


def _unit_mean(features: Tensor) -> Tensor:
    sums = [F.normalize(block).sum(0) for block in features.split(BLOCK)]
    return torch.stack(sums).sum(0) / len(features)
