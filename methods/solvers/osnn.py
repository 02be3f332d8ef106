"""An open-set nearest neighbour without adaptation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from shiftbench.methods.base import Predictions, Samples, Solver
from shiftbench.methods.solvers.classifiers import open_set_neighbour
from shiftbench.methods.solvers.linear import distances


class Osnn(Solver):
    """The nearest labelled image's class, unless another class is about as near.

    After Mendes Júnior et al. (Machine Learning, 2017), on the features as they come. The default
    is the form that DAOD starts from.
    """

    designed_for = ("open", "universal")

    @dataclass(frozen=True)
    class Config(Solver.Config):
        rule: Literal["verification", "ratio"] = "verification"
        """`verification` accepts if the two nearest images agree, or if the nearer is `threshold`
        times as far or less. `ratio` tests only the distances, to the two nearest classes, and
        chooses its own threshold on the source."""
        threshold: NonNegativeFloat = 0.5

    config: Config

    def solve(self, source: Samples, target: Samples) -> Predictions:
        train, verify = source.known + target.known, self.config.rule == "verification"
        rng = np.random.default_rng(self.seed)
        threshold = self.config.threshold if verify else simulated_threshold(train, rng)
        apart = distances(target.features, train.features)
        return open_set_neighbour(apart, train.labels, threshold, verify)


def simulated_threshold(train: Samples, rng: np.random.Generator) -> float:
    """The best in [0.5, 1] when half the classes, and half the other images, are held out."""
    classes = rng.permutation(np.unique(train.labels))
    known = np.isin(train.labels, classes[: max(2, len(classes) // 2)])
    kept = known & (rng.permutation(len(train)) % 2 == 0)
    apart = distances(train.features[~kept], train.features[kept])
    found = open_set_neighbour(apart, train.labels[kept])
    right, known = found.labels.numpy() == train.labels[~kept], known[~kept]
    thresholds = np.linspace(0.5, 1, 51)
    accepted = found.unknown_score.numpy() <= thresholds[:, None]
    weights = np.where(known, 1 / max(1, known.sum()), 1 / max(1, (~known).sum()))
    return float(thresholds[(np.where(known, accepted & right, ~accepted) @ weights).argmax()])
