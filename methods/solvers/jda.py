"""Joint distribution adaptation."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from shiftbench.methods.base import UNLABELLED, Samples
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.linear import mean_difference, unit_rows
from shiftbench.methods.solvers.tca import Tca, transfer_components


class Jda(Tca):
    """TCA that also aligns each class's means, by pseudo-labels that it refines.

    Long, Wang, Ding, Sun and Yu (ICCV 2013), with the defaults of Wang's transferlearning
    repository. A class that one domain has no image of is left out of a round.
    """

    @dataclass(frozen=True)
    class Config(Tca.Config):
        rounds: PositiveInt = 10

    config: Config

    def transform(self, source: Samples, target: Samples) -> tuple[Floats, Floats]:
        both = source + target
        pooled, labelled = unit_rows(both.features), both.labels != UNLABELLED
        marginal = mean_difference(np.ones(len(source), bool), np.ones(len(target), bool))
        marginal *= np.sqrt(len(self.task.classes))
        labels = np.full(len(both), UNLABELLED)
        for _ in range(self.config.rounds):
            first, second = labels[: len(source)], labels[len(source) :]
            classes = np.intersect1d(first[first != UNLABELLED], second)
            differences = [marginal, *(mean_difference(first == c, second == c) for c in classes)]
            axes = transfer_components(pooled, np.stack(differences, 1), self.config)
            embedded = unit_rows(pooled @ axes)

            before, labels = labels, both.labels.copy()
            nearest = (embedded[~labelled] @ embedded[labelled].T).argmax(1)
            labels[~labelled] = both.labels[labelled][nearest]
            if np.array_equal(labels, before):
                break
        return embedded[: len(source)], embedded[len(source) :]
