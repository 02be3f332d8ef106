"""Correlation alignment."""

from dataclasses import dataclass

from shiftbench.methods.base import Samples
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.classifiers import Classifier
from shiftbench.methods.solvers.feature_map import FeatureMapSolver
from shiftbench.methods.solvers.linear import principal_axes


class Coral(FeatureMapSolver):
    """Whiten the source, and colour it with the target's covariance.

    Sun, Feng and Saenko (AAAI 2016). Departures: the SVM is trained on the recoloured features, not
    on the reference's asymmetric similarity, and its C is fixed.
    """

    @dataclass(frozen=True)
    class Config(FeatureMapSolver.Config):
        classifier: Classifier = "lsvm+osvm"

    config: Config

    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        white = times_power(source.features, source.features, -0.5)
        return times_power(white, target.features, 0.5), target.features


def times_power(x: Floats, domain: Floats, exponent: float) -> Floats:
    """x · (cov(domain) + I)^exponent. Outside the domain's span, that matrix is the identity."""
    variances, axes = principal_axes(domain)
    return x + (x @ axes * ((variances + 1) ** exponent - 1)) @ axes.T
