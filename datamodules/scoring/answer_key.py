"""The true labels of a task's unlabelled images, which only the scorer is given."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from shiftbench.datamodules.task import Ints


@dataclass(frozen=True)
class AnswerKey:
    """The truth about the scored images: those of the source, if any, and then the target's."""

    classes: tuple[str, ...]
    paths: tuple[str, ...]
    labels: Ints
    """[N] An index into `classes`, or `UNKNOWN`."""
    new_classes: int = 0
    original: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """[N] An index into the dataset's classes, which tells the unknown ones apart."""

    def __getitem__(self, images: slice) -> Self:
        return replace(
            self,
            paths=self.paths[images],
            labels=self.labels[images],
            original=self.original[images],
        )
