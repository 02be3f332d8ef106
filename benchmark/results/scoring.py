"""The one scorer. It alone sees the answer key."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torchmetrics.functional.classification import multiclass_confusion_matrix

from benchmark.results.records import Counts, Scores
from datamodules.task import UNKNOWN, AnswerKey, Ints
from methods.core.predictions import Predictions

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Marks:
    scores: Scores
    counts: Counts


def score(predictions: Predictions, key: AnswerKey) -> Marks:
    """Score in per cent. Class means cover only the classes that the scored images have.

    If no image is unknown, `accuracy` and `class_accuracy` ignore the reject flags.
    """
    unknown = len(key.classes)
    truth = np.where(key.labels == UNKNOWN, unknown, key.labels)
    labels = predictions.labels.numpy()
    decided = np.where(predictions.rejected.numpy(), unknown, labels)
    images, correct = _tally(truth, decided, unknown + 1)
    _, closest = _tally(truth, labels, unknown + 1)
    present = np.flatnonzero(images)
    shared = present[present != unknown]

    headline = correct if images[unknown] else closest
    shares = {
        "accuracy": headline.sum() / images.sum(),
        "class_accuracy": np.mean(headline[present] / images[present]),
        "accuracy_with_rejection": correct.sum() / images.sum(),
    }
    if images[unknown] and len(shared):
        os_star = np.mean(correct[shared] / images[shared])
        unk = correct[unknown] / images[unknown]
        known = truth != unknown
        unknown_score = predictions.unknown_score.double().numpy()
        outranked = _share_above(unknown_score[known], unknown_score[~known])
        shares |= {
            "os": (len(shared) * os_star + unk) / (len(shared) + 1),
            "os_star": os_star,
            "unk": unk,
            "h_score": 2 * os_star * unk / (os_star + unk) if os_star + unk else 0,
            "auroc": outranked.mean(),
            # The area under CCR against FPR: each known image adds its share only if it is right.
            "oscr": (outranked * (labels == truth)[known]).mean(),
        }

    if key.new_classes:
        first_new = unknown - key.new_classes
        parts = {"known_accuracy": slice(first_new), "unknown_accuracy": slice(first_new, unknown)}
        shares |= {name: closest[part].sum() / images[part].sum() for name, part in parts.items()}

    counts = Counts(
        classes=[key.classes[label] for label in shared],
        images=images[shared].tolist(),
        correct=correct[shared].tolist(),
        closest=closest[shared].tolist(),
        unknown_images=int(images[unknown]),
        unknown_rejected=int(correct[unknown]),
    )
    return Marks(Scores(**{name: round(100 * float(v), 4) for name, v in shares.items()}), counts)


def _tally(truth: Ints, predicted: Ints, classes: int) -> tuple[Ints, Ints]:
    """Each class's images, and how many of them were predicted as it."""
    matrix = multiclass_confusion_matrix(torch.tensor(predicted), torch.tensor(truth), classes)
    return matrix.sum(1).numpy(), matrix.diagonal().numpy()


def _share_above(values: Floats, others: Floats) -> Floats:
    """For each value, the share of `others` above it. A tie counts half."""
    others = np.sort(others)
    below = others.searchsorted(values, "left") + others.searchsorted(values, "right")
    return 1 - below / (2 * len(others))
