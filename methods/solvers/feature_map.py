"""What the classic baselines share."""

from abc import abstractmethod
from dataclasses import dataclass

from pydantic import PositiveFloat

from shiftbench.methods.base import Predictions, Samples, Solver
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.classifiers import COST, Classifier, classify, final_classifier
from shiftbench.methods.solvers.linear import TINY, squared_lengths, standardise


class FeatureMapSolver(Solver):
    """Standardise each domain, map both, and classify with every label that the task grants."""

    designed_for = ("closed", "weak")
    source_unknowns = True

    @dataclass(frozen=True)
    class Config(Solver.Config):
        classifier: Classifier = "osnn"
        """Its class is the nearest neighbour's. If images are labelled unknown, `lsvm` is used."""
        cost: PositiveFloat = COST
        """An SVM's C, for features as long as the standardised ones."""

    config: Config

    @abstractmethod
    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        """The new features of both domains."""

    def solve(self, source: Samples, target: Samples) -> Predictions:
        width = source.features.shape[1]
        mapped_source, mapped_target = self.transform(standardise(source), standardise(target))
        train = source.having(mapped_source).labelled + target.having(mapped_target).labelled
        self.details["classifier"] = kind = final_classifier(self.config.classifier, train)
        cost = self.config.cost * width / max(squared_lengths(train.features).mean(), TINY)
        return classify(kind, train, mapped_target, cost)
