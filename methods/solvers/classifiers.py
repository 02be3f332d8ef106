"""The classifiers that follow a solver's change of features."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.svm import SVC

from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import UNKNOWN, Ints
from shiftbench.methods.base.samples import Floats, Samples
from shiftbench.methods.solvers.linear import TINY, distances, smallest

Classifier: TypeAlias = Literal["lsvm", "osvm", "osnn", "lsvm+osvm"]
"""The last takes the class from `lsvm`, as the papers do, and the rejection from `osvm`."""

COST = 0.001
"""ATI's C for an SVM. It suits standardised features, whose length is about √D."""


def final_classifier(preferred: Classifier, train: Samples) -> Classifier:
    """Where some images are labelled `UNKNOWN`, ATI's protocol makes them one more class."""
    return "lsvm" if (train.labels == UNKNOWN).any() else preferred


def classify(
    kind: Classifier, train: Samples, test: Floats, cost: float = COST, threshold: float = 0.1
) -> Predictions:
    if kind == "osnn":
        return open_set_neighbour(distances(test, train.features), train.labels)
    problem = train.features @ train.features.T, train.labels, test @ train.features.T, cost
    if kind == "lsvm":
        return one_against_one(*problem)
    found = one_against_rest(*problem, threshold)
    return found if kind == "osvm" else replace(found, labels=one_against_one(*problem).labels)


def fit_svm(kernel: Floats, labels: Ints, cost: float) -> SVC:
    """LIBSVM is many times faster when a BLAS has done its inner products."""
    return SVC(C=cost, kernel="precomputed").fit(kernel, labels)


def one_against_one(kernel: Floats, labels: Ints, crossed: Floats, cost: float) -> Predictions:
    """From [train, train] and [test, train] kernels. It rejects only if `UNKNOWN` is a label."""
    svm = fit_svm(kernel, labels, cost)
    votes = svm.decision_function(crossed)
    if votes.ndim == 1:
        votes = np.stack([-votes, votes], 1)
    if svm.classes_[0] == UNKNOWN:
        return Predictions.from_scores(votes[:, 1:], unknown=votes[:, 0])
    confidence = softmax(votes, axis=1).max(1)
    return Predictions.of(votes.argmax(1), confidence, -votes.max(1), np.zeros(len(votes), bool))


def one_against_rest(
    kernel: Floats, labels: Ints, crossed: Floats, cost: float, threshold: float
) -> Predictions:
    """One SVM for each class, and unknown if none gives a probability of `threshold`."""
    columns = []
    for label in range(labels.max() + 1):
        inside = labels == label
        svm = fit_svm(kernel, inside.astype(np.int64), cost)
        weights = np.zeros(len(labels))
        weights[svm.support_] = svm.dual_coef_[0]
        columns.append(platt(kernel @ weights, inside, crossed @ weights))
    probabilities = np.stack(columns, 1)
    best = probabilities.max(1)
    return Predictions.of(probabilities.argmax(1), best, 1 - best, best < threshold)


def platt(scores: Floats, inside: NDArray[np.bool_], new_scores: Floats) -> Floats:
    """Probabilities from a sigmoid fitted to the training scores, with Platt's softened targets."""
    positives, negatives = inside.sum(), len(inside) - inside.sum()
    targets = np.where(inside, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, spread = scores.mean(), max(scores.std(), TINY)
    design = np.stack([(scores - centre) / spread, np.ones(len(scores))], 1)

    def loss(line: Floats) -> tuple[float, Floats]:
        logits = design @ line
        return (np.logaddexp(0, logits) - targets * logits).sum(), (
            expit(logits) - targets
        ) @ design

    slope, offset = minimize(loss, np.zeros(2), jac=True, method="BFGS").x
    return expit(slope * (new_scores - centre) / spread + offset)


def open_set_neighbour(
    apart: Floats, labels: Ints, threshold: float = 0.5, verify: bool = True
) -> Predictions:
    """The nearest neighbour's class, from [test, train] distances.

    The unknown score is its distance over that to the nearest image of another class. An image is
    rejected if that exceeds `threshold`, unless `verify` finds that its two nearest images agree.
    """
    nearest = labels[smallest(apart, 2)]
    other = np.where(labels == nearest[:, :1], np.inf, apart).min(1)
    ratio = (apart.min(1) + TINY) / (other + TINY)
    agreed = verify & (nearest[:, 0] == nearest[:, -1])
    return Predictions.of(nearest[:, 0], 1 / (1 + ratio), ratio, (ratio > threshold) & ~agreed)
