import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.scoring.metrics import score
from shiftbench.datamodules.task import UNKNOWN as U
from shiftbench.methods import Predictions


def evaluate(truth, labels, rejected, unknown_score=None):
    """Over 15 source classes, as in Office-Home's 10/5/50."""
    predictions = Predictions(
        torch.tensor(labels),
        torch.ones(len(labels)),
        torch.tensor(unknown_score or rejected, dtype=torch.float32),
        torch.tensor(rejected, dtype=torch.bool),
    )
    key = AnswerKey(tuple(f"c{i}" for i in range(15)), ("",) * len(truth), np.array(truth))
    return score(predictions, key)


def test_a_case_worked_by_hand():
    # Class 0: three of four right. Class 1: one of two, as the other is rejected. Unknown: two of
    # five rejected; taking one for the source-private class 14 is an error.
    result = evaluate(
        truth=[0, 0, 0, 0, 1, 1, U, U, U, U, U],
        labels=[0, 0, 0, 14, 1, 1, 0, 0, 14, 14, 1],
        rejected=[0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0],
    )
    scores = result.scores
    assert (scores.os_star, scores.unk, scores.os, scores.class_accuracy) == (62.5, 40, 55, 55)
    assert scores.h_score == pytest.approx(2 * 62.5 * 40 / 102.5, abs=1e-4)
    assert scores.accuracy == pytest.approx(600 / 11, abs=1e-4)
    assert dict(result.counts) == {
        "classes": ["c0", "c1"],
        "images": [4, 2],
        "correct": [3, 1],
        "closest": [3, 2],
        "unknown_images": 5,
        "unknown_rejected": 2,
    }


@pytest.mark.parametrize(("reject", "os"), [(0, 1000 / 11), (1, 100 / 11)])
def test_rejecting_none_or_all_has_no_h_score(reject, os):
    scores = evaluate([*range(10)] + [U] * 50, [*range(10)] + [10] * 50, [reject] * 60).scores
    assert (scores.h_score, scores.os) == (0, pytest.approx(os, abs=1e-4))


def test_getting_nothing_right_is_zero_and_not_nan():
    assert evaluate([0, U], [1, 1], [0, 0]).scores.h_score == 0


def test_without_unknowns_the_headline_ignores_rejection():
    scores = evaluate([0, 0, 0, 1], [0, 0, 0, 9], [1, 0, 0, 0]).scores
    assert (scores.accuracy, scores.class_accuracy, scores.accuracy_with_rejection) == (75, 50, 50)
    assert scores.h_score is scores.auroc is None


IMAGE = st.tuples(st.sampled_from([0, 1, U]), st.integers(0, 2), st.integers(-3, 3))


@given(st.lists(IMAGE, max_size=30))
def test_auroc_and_oscr_equal_their_definitions(images):
    truth, labels, scores = map(np.array, zip((0, 0, 0), (U, 0, 0), *images, strict=True))
    ours = evaluate(truth, labels, [0] * len(truth), scores.tolist()).scores
    thresholds = np.arange(-3.5, 4)
    ccr = [np.mean(((scores < t) & (labels == truth))[truth != U]) for t in thresholds]
    fpr = [np.mean((scores < t)[truth == U]) for t in thresholds]
    assert ours.oscr == pytest.approx(100 * np.trapezoid(ccr, fpr), abs=1e-3)
    assert ours.auroc == pytest.approx(100 * roc_auc_score(truth == U, scores), abs=1e-3)


def test_open_domain_accuracy_counts_images_and_not_classes():
    labels = torch.tensor([0, 0, 0, 2, 2, 3, 3])
    predictions = Predictions(
        labels, torch.ones(7), torch.zeros(7), torch.zeros(7, dtype=torch.bool)
    )
    key = AnswerKey(tuple("abcd"), ("",) * 7, np.array([0, 0, 0, 1, 2, 2, 2]), new_classes=2)
    scores = score(predictions, key).scores
    assert (scores.known_accuracy, scores.unknown_accuracy) == (
        75,
        pytest.approx(100 / 3, abs=1e-4),
    )
    assert scores.accuracy == pytest.approx(400 / 7, abs=1e-4)
