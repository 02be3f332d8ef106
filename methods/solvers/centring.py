"""The part of CDA's gain that needs no learnt map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt
from sklearn.linear_model import LogisticRegression

from shiftbench.methods.base import UNKNOWN, MemoryUse, Predictions, Samples, Solver
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.linear import principal_axes, unit_rows


class Centring(Solver):
    """Centre each domain, and fit one logistic regression to the labels of both.

    This is `cda` without its maps, and so its control.
    """

    designed_for = ("weak",)
    two_way = True
    source_unknowns = True
    memory_use = MemoryUse(covariances=4)

    @dataclass(frozen=True)
    class Config(Solver.Config):
        components: PositiveInt = 64
        """Of a PCA over both domains."""
        cost: PositiveFloat = 100.0
        """The logistic regression's C."""

    config: Config

    def solve(self, source: Samples, target: Samples) -> Predictions:
        centred = [unit_rows(d.features) for d in (source, target)]
        pooled = unit_rows(np.vstack([x - x.mean(0) for x in centred]))
        _, axes = principal_axes(pooled, self.config.components)
        both = Samples(pooled @ axes, np.r_[source.labels, target.labels])
        both = self.align(both, np.arange(len(both)) >= len(source))
        scores = self.probabilities(both)
        return Predictions.from_scores(
            np.log(scores[:, :-1] + 1e-30), np.log(scores[:, -1] + 1e-30)
        )

    def align(self, both: Samples, in_target: NDArray[np.bool_]) -> Samples:
        return both

    def probabilities(self, both: Samples) -> Floats:
        """[N, K + 1] for every image, from the labelled ones. The last column is unknown."""
        train, classes = both.labelled, len(self.task.classes)
        model = LogisticRegression(C=self.config.cost, max_iter=1000)
        model.fit(train.features, np.where(train.labels == UNKNOWN, classes, train.labels))
        probabilities = np.zeros((len(both), classes + 1))
        probabilities[:, model.classes_] = model.predict_proba(both.features)
        return probabilities
