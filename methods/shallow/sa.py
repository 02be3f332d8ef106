"""Subspace alignment."""

from dataclasses import dataclass

from pydantic import PositiveInt

from methods import Samples
from methods.core.samples import Floats
from methods.parts.classifiers import Classifier
from methods.parts.linear import principal_axes
from methods.shallow.base import Transformer


class Sa(Transformer):
    """Map the source's principal subspace onto the target's.

    Fernando, Habrard, Sebban and Tuytelaars (ICCV 2013). Departures: the SVM is trained on the
    aligned features, not on the reference's asymmetric similarity, and its C is fixed.
    """

    @dataclass(frozen=True)
    class Config(Transformer.Config):
        components: PositiveInt = 80
        classifier: Classifier = "lsvm+osvm"

    config: Config

    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        _, start = principal_axes(source.features, self.config.components)
        _, end = principal_axes(target.features, self.config.components)
        return source.features @ start @ (start.T @ end), target.features @ end
