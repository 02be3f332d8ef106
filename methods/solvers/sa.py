"""Subspace alignment."""

from dataclasses import dataclass

from pydantic import PositiveInt

from shiftbench.methods.base import Samples
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.classifiers import Classifier
from shiftbench.methods.solvers.feature_map import FeatureMapSolver
from shiftbench.methods.solvers.linear import principal_axes


class Sa(FeatureMapSolver):
    """Map the source's principal subspace onto the target's.

    Fernando, Habrard, Sebban and Tuytelaars (ICCV 2013). Departures: the SVM is trained on the
    aligned features, not on the reference's asymmetric similarity, and its C is fixed.
    """

    @dataclass(frozen=True)
    class Config(FeatureMapSolver.Config):
        components: PositiveInt = 80
        classifier: Classifier = "lsvm+osvm"

    config: Config

    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        _, start = principal_axes(source.features, self.config.components)
        _, end = principal_axes(target.features, self.config.components)
        return source.features @ start @ (start.T @ end), target.features @ end
