"""The H-score as a torchmetrics metric."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.scoring.metrics import score_labels
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import UNKNOWN


class HScore(Metric):
    """The harmonic mean of the known classes' mean recall and the recall of unknown images.

    It lies between 0 and 1, as torchmetrics' own metrics do. The mean covers only the classes that
    the true labels have. It is NaN until both a known and an unknown image have been seen.

    Args:
        num_classes: The number of known classes. If it is given, every label from there upwards
            also means unknown, as it does in most other code. `UNKNOWN` always does.

    Example:
        >>> predicted, true = torch.tensor([0, 1, UNKNOWN, 1]), torch.tensor([0, 1, 2, 3])
        >>> HScore(num_classes=2)(predicted, true)
        tensor(0.6667)
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    preds: list[Tensor]
    target: list[Tensor]

    def __init__(self, num_classes: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_classes = num_classes
        self.add_state("preds", default=[], dist_reduce_fx="cat")
        self.add_state("target", default=[], dist_reduce_fx="cat")

    def update(self, preds: Tensor | Predictions, target: Tensor) -> None:
        """Add a batch's [B] predicted labels, or its `Predictions`, and its [B] true labels."""
        if isinstance(preds, Predictions):
            preds = preds.final_labels
        if preds.ndim != 1 or preds.shape != target.shape or preds.is_floating_point():
            raise ValueError(
                "HScore takes one predicted and one true label for each image, not "
                f"{preds.dtype} {tuple(preds.shape)} and {target.dtype} {tuple(target.shape)}."
            )
        for labels, seen in ((preds, self.preds), (target, self.target)):
            if ((labels < 0) & (labels != UNKNOWN)).any():
                raise ValueError(f"A label is a class's index, or UNKNOWN, which is {UNKNOWN}.")
            labels = labels.long()
            if self.num_classes is not None:
                labels = labels.masked_fill(labels >= self.num_classes, UNKNOWN)
            seen.append(labels)

    def compute(self) -> Tensor:
        preds, target = dim_zero_cat(self.preds).cpu(), dim_zero_cat(self.target).cpu()
        classes = max(1, int(preds.max()) + 1, int(target.max()) + 1)
        key = AnswerKey(tuple(map(str, range(classes))), (), target.numpy())
        h_score = score_labels(preds, None, key).scores.h_score
        return torch.tensor(torch.nan if h_score is None else h_score / 100, device=self.device)
