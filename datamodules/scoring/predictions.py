"""What a method says about each image."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from shiftbench.datamodules.task import UNKNOWN


@dataclass(frozen=True)
class Predictions:
    """Four vectors with an entry for each image."""

    labels: Tensor
    """The likeliest of the task's classes, even for a rejected image."""
    confidence: Tensor
    """In that class, from 0 to 1. It is not calibrated."""
    unknown_score: Tensor
    """Higher for an image that is likelier to be unknown."""
    rejected: Tensor
    """Whether the image is declared unknown."""

    @property
    def final_labels(self) -> Tensor:
        """Each image's class, or `UNKNOWN` if it is rejected."""
        return self.labels.masked_fill(self.rejected, UNKNOWN)

    @classmethod
    def from_logits(cls, logits: Tensor, unknown_score: Tensor, rejected: Tensor) -> Self:
        """Take the class and the confidence from [N, K] logits."""
        return cls(logits.argmax(1), logits.softmax(1).amax(1), unknown_score, rejected)

    @classmethod
    def of(
        cls, labels: ArrayLike, confidence: ArrayLike, unknown_score: ArrayLike, rejected: ArrayLike
    ) -> Self:
        """From NumPy's arrays."""
        return cls(*map(torch.tensor, (labels, confidence, unknown_score, rejected)))

    @classmethod
    def from_scores(cls, scores: ArrayLike, unknown: ArrayLike) -> Self:
        """From [N, K] scores, and the [N] scores of one more class that stands for unknown."""
        known = torch.as_tensor(scores)
        lead = torch.as_tensor(unknown) - known.amax(1)
        return cls.from_logits(known, lead, lead > 0)

    @classmethod
    def blank(cls, images: int) -> Self:
        kinds = torch.int64, torch.float64, torch.float64, torch.bool
        return cls(*(torch.zeros(images, dtype=kind) for kind in kinds))

    def fill(self, rows: Tensor, part: Self) -> None:
        for column, values in zip(self.columns(), part.columns(), strict=True):
            column[rows] = values.to(column)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(part.columns() for part in parts), strict=True)))

    def columns(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def select(self, rows: Tensor) -> Self:
        return type(self)(*(column[rows] for column in self.columns()))

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return type(self)(*(column.to(device) for column in self.columns()))

    def check(self, images: int, classes: int) -> None:
        """Refuse what would be scored wrongly without a word."""
        if any(column.shape != (images,) for column in self.columns()):
            shapes = [tuple(column.shape) for column in self.columns()]
            raise ValueError(f"Predictions for {images} images have the shapes {shapes}.")
        if self.labels.dtype != torch.int64 or self.rejected.dtype != torch.bool:
            raise TypeError("Predicted labels must be int64, and the reject flags bool.")
        if self.labels.min() < 0 or self.labels.max() >= classes:
            raise ValueError(f"Predicted labels must lie in 0 to {classes - 1}.")
        if not (self.confidence.isfinite().all() and self.unknown_score.isfinite().all()):
            raise FloatingPointError("A confidence or an unknown score is NaN or infinite.")
