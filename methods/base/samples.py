"""What a solver is given for one domain."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from shiftbench.datamodules.task import UNLABELLED, Ints

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Samples:
    features: Floats
    """[N, D]"""
    labels: Ints
    """[N] A class, `UNLABELLED` or `UNKNOWN`."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Ints | NDArray[np.bool_]) -> "Samples":
        return Samples(self.features[rows], self.labels[rows])

    def __add__(self, other: "Samples") -> "Samples":
        """The rows of both."""
        if not len(other):
            return self
        return Samples(np.vstack([self.features, other.features]), np.r_[self.labels, other.labels])

    def having(self, features: Floats) -> "Samples":
        return Samples(features, self.labels)

    @property
    def labelled(self) -> "Samples":
        """The rows that have a class, or are labelled `UNKNOWN`."""
        return self if (self.labels != UNLABELLED).all() else self[self.labels != UNLABELLED]

    @property
    def known(self) -> "Samples":
        """The rows that have a class."""
        return self if (self.labels >= 0).all() else self[self.labels >= 0]
