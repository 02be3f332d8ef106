"""An open-set SVM without adaptation."""

from dataclasses import dataclass

from pydantic import PositiveFloat

from shiftbench.methods.base import Predictions, Samples, Solver
from shiftbench.methods.solvers.classifiers import COST, classify
from shiftbench.methods.solvers.linear import standardise


class Osvm(Solver):
    """One SVM for each class, and unknown if none of them gives a high enough probability.

    Departures: this is a substitute for the open-set SVMs of the papers (1-vs-set, P_I-SVM, W-SVM).
    Its machines are linear, on ATI's preprocessing, and are calibrated by Platt scaling on their
    training scores, not by Weibull tails. Probabilities are not normalised across classes.
    """

    designed_for = ("open", "universal")

    @dataclass(frozen=True)
    class Config(Solver.Config):
        cost: PositiveFloat = COST
        """The SVMs' C."""
        threshold: PositiveFloat = 0.1
        """The least probability at which an image is accepted."""

    config: Config

    def solve(self, source: Samples, target: Samples) -> Predictions:
        source, target = standardise(source), standardise(target)
        train = source.known + target.known
        return classify("osvm", train, target.features, self.config.cost, self.config.threshold)
