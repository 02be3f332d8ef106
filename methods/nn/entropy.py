"""The entropy of a prediction, and the rule that rejects by it."""

import math

from torch import Tensor

from shiftbench.datamodules.scoring.predictions import Predictions


def entropy(logits: Tensor, guard: float = 0.0) -> Tensor:
    """[B] −Σ p·ln(p + guard) in nats, where p is the softmax of each row of [B, K] logits."""
    p = logits.softmax(1)
    return -(p * ((p + guard).log() if guard else logits.log_softmax(1))).sum(1)


def doubt(logits: Tensor) -> Tensor:
    """[B] The entropy, as a share of the greatest."""
    return entropy(logits) / math.log(logits.shape[1])


def entropy_threshold(classes: int) -> float:
    """ρ, half the entropy of a uniform prediction."""
    return math.log(classes) / 2


def reject_by_entropy(logits: Tensor) -> Predictions:
    """DANCE's rule, which methods without one of their own share: unknown if H(p) > ρ."""
    score = entropy(logits)
    return Predictions.from_logits(logits, score, score > entropy_threshold(logits.shape[1]))
