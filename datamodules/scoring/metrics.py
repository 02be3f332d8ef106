"""The one scorer. It alone sees the answer key."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torchmetrics.functional.classification import multiclass_confusion_matrix

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.scoring.scores import Counts, Scores
from shiftbench.datamodules.task import UNKNOWN, Ints

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    counts: Counts


def score(predictions: Predictions, key: AnswerKey) -> Evaluation:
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
    return Evaluation(
        Scores(**{name: round(100 * float(v), 4) for name, v in shares.items()}), counts
    )


def score_labels(
    labels: ArrayLike,
    unknown_score: ArrayLike | None,
    key: AnswerKey,
    rejected: ArrayLike | None = None,
) -> Evaluation:
    """Score a class or `UNKNOWN` for each image. Metrics that need more than is given are None.

    An image that `rejected` marks is unknown too, and its label is then its likeliest class.
    """
    given = _vector(labels, "labels", len(key.labels))
    classes = len(key.classes)
    without_class = given == UNKNOWN
    outside = ((given < 0) | (given >= classes)) & ~without_class
    if given.is_floating_point() or given.dtype == torch.bool or outside.any():
        raise InputError(
            f"Each label must be an integer from 0 to {classes - 1}, or UNKNOWN ({UNKNOWN})."
        )
    scores = torch.zeros(len(given))
    if unknown_score is not None:
        scores = _vector(unknown_score, "unknown scores", len(given)).double()
    if not scores.isfinite().all():
        raise InputError("An unknown score is NaN or infinite.")
    flags = without_class if rejected is None else without_class | torch.as_tensor(rejected)
    likeliest = given.long().masked_fill(without_class, classes)
    evaluation = score(Predictions(likeliest, scores, scores, flags), key)

    undefined: dict[str, None] = {}
    if unknown_score is None:
        undefined["auroc"] = None
    if unknown_score is None or without_class.any():  # It needs a rejected image's class too.
        undefined["oscr"] = None
    return replace(evaluation, scores=evaluation.scores.model_copy(update=undefined))


def _vector(values: Any, name: str, images: int) -> torch.Tensor:
    """Return one value for each image. A list of tensors is taken as consecutive batches."""
    if isinstance(values, list) and values and isinstance(values[0], torch.Tensor):
        values = torch.cat([torch.atleast_1d(batch) for batch in values])
    try:
        vector = values if isinstance(values, torch.Tensor) else torch.tensor(np.asarray(values))
    except TypeError:
        raise InputError(f"The {name} must be numbers.") from None
    if vector.shape != (images,):
        raise InputError(
            f"There are {images} scored images, and the {name} have the shape "
            f"{tuple(vector.shape)}. Give one for each image of `test_dataloader`."
        )
    return vector.detach().cpu()


def _tally(truth: Ints, predicted: Ints, classes: int) -> tuple[Ints, Ints]:
    """Each class's images, and how many of them were predicted as it."""
    matrix = multiclass_confusion_matrix(torch.tensor(predicted), torch.tensor(truth), classes)
    return matrix.sum(1).numpy(), matrix.diagonal().numpy()


def _share_above(values: Floats, others: Floats) -> Floats:
    """For each value, the share of `others` above it. A tie counts half."""
    others = np.sort(others)
    below = others.searchsorted(values, "left") + others.searchsorted(values, "right")
    return 1 - below / (2 * len(others))
