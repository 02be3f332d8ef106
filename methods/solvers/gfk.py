"""The geodesic flow kernel."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from shiftbench.methods.base import Samples
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.feature_map import FeatureMapSolver
from shiftbench.methods.solvers.linear import principal_axes


class Gfk(FeatureMapSolver):
    """Compare images in every subspace on the way from the source's to the target's.

    Gong, Shi, Sha and Grauman (CVPR 2012). Departure: both subspaces are PCA's, of a fixed size,
    which the paper chooses by a measure of their disagreement.
    """

    @dataclass(frozen=True)
    class Config(FeatureMapSolver.Config):
        components: PositiveInt = 20

    config: Config

    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        _, start = principal_axes(source.features, self.config.components)
        _, end = principal_axes(target.features, self.config.components)
        size = min(start.shape[1], end.shape[1])
        root = kernel_root(start[:, :size], end[:, :size])
        return source.features @ root, target.features @ root


def kernel_root(start: Floats, end: Floats) -> Floats:
    """[D, 2k] R, with RRᵀ = ∫₀¹ Φ(t)Φ(t)ᵀ dt along the geodesic between two [D, k] bases."""
    left, cosines, right = np.linalg.svd(start.T @ end)
    angles = np.arccos(cosines.clip(max=1)).clip(min=1e-6)
    along = start @ left
    across = (end @ right.T - along * cosines) / np.sin(angles)
    ratio = np.sin(2 * angles) / (2 * angles)
    first, mixed, second = (1 + ratio) / 2, np.sin(angles) ** 2 / (2 * angles), (1 - ratio) / 2
    # The Cholesky factor of each angle's 2 × 2 block.
    rest = np.sqrt((second - mixed**2 / first).clip(min=0))
    return np.hstack([(along * first + across * mixed) / np.sqrt(first), across * rest])
