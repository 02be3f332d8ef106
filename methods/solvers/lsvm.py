"""A linear SVM without adaptation."""

from dataclasses import dataclass

from pydantic import PositiveFloat

from shiftbench.methods.base import Predictions, Samples, Solver
from shiftbench.methods.solvers.classifiers import COST, classify
from shiftbench.methods.solvers.linear import standardise


class Lsvm(Solver):
    """ATI's baseline: a one-against-one linear SVM on every labelled image.

    It has ATI's preprocessing, in which each domain is standardised by its own statistics. It can
    reject only where some images are labelled unknown, as in `busto` and `weak`; elsewhere its
    H-score is 0.
    """

    designed_for = ("closed", "partial", "open", "weak")
    source_unknowns = True

    @dataclass(frozen=True)
    class Config(Solver.Config):
        cost: PositiveFloat = COST
        """The SVM's C."""

    config: Config

    def solve(self, source: Samples, target: Samples) -> Predictions:
        source, target = standardise(source), standardise(target)
        return classify(
            "lsvm", source.labelled + target.labelled, target.features, self.config.cost
        )
