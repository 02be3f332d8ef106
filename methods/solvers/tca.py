"""Transfer component analysis."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from shiftbench.methods.base import Samples
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.feature_map import FeatureMapSolver
from shiftbench.methods.solvers.linear import mean_difference, principal_axes, unit_rows


class Tca(FeatureMapSolver):
    """The directions of most variance among those in which the domains' means agree.

    Pan, Tsang, Kwok and Yang (IEEE TNN, 2011), in the primal form of Wang's transferlearning
    repository. As there, components have unit length, not unit scatter.
    """

    @dataclass(frozen=True)
    class Config(FeatureMapSolver.Config):
        components: PositiveInt = 30
        ridge: PositiveFloat = 1.0
        """λ"""

    config: Config

    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        pooled = unit_rows((source + target).features)
        marginal = mean_difference(np.ones(len(source), bool), np.ones(len(target), bool))
        axes = transfer_components(pooled, marginal[:, None], self.config)
        embedded = unit_rows(pooled @ axes)
        return embedded[: len(source)], embedded[len(source) :]


def transfer_components(pooled: Floats, differences: Floats, config: Tca.Config) -> Floats:
    """[D, k] The leading generalised eigenvectors of (ΦᵀHΦ, ΦᵀMΦ + λI), with M = UUᵀ/‖UUᵀ‖.

    U is the [N, C] differences. The second matrix is the identity but for a low rank, so it is
    whitened in closed form, and what is left is a PCA.
    """
    gaps = pooled.T @ differences / np.sqrt(np.linalg.norm(differences.T @ differences))
    basis, values, _ = np.linalg.svd(gaps, full_matrices=False)
    shrunk = basis * (1 - np.sqrt(config.ridge / (values**2 + config.ridge)))
    _, axes = principal_axes(pooled - (pooled @ basis) @ shrunk.T, config.components)
    return unit_rows((axes - shrunk @ (basis.T @ axes)).T).T
