"""DAOD: Distribution Alignment with Open Difference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy import linalg, sparse

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base import MemoryUse, Predictions, Samples, Solver
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.classifiers import fit_svm, open_set_neighbour
from shiftbench.methods.solvers.linear import (
    TINY,
    distances_from_products,
    mean_difference,
    smallest,
    squared_lengths,
)


class Daod(Solver):
    """Open set domain adaptation: theoretical bound and algorithm (Fang et al., TNNLS 2021).

    A kernel regression pulls the whole target towards "unknown". The source's labels, the alignment
    of the known classes and a neighbour graph hold the known images back.

    The scaling of each term is the official code's, and the defaults are its Office-31 settings.

    Departures: μ is estimated with LIBSVM at C = 1, not with MATLAB's linear SVM, and skips classes
    that no target image has; with no known target image, the alignment term is dropped for that
    round; labelled target images, which the paper does not have, join the source.
    """

    designed_for = ("open",)
    memory_use = MemoryUse(full_kernels=5)

    @dataclass(frozen=True)
    class Config(Solver.Config):
        alignment: NonNegativeFloat = 50.0
        """λ, the weight of the MMD."""
        mu: Annotated[float, Field(ge=0, le=1)] | None = None
        """The share of the MMD that is class by class. By default it is estimated in each round."""
        manifold: NonNegativeFloat = 1.0
        """ρ"""
        neighbours: PositiveInt = 10
        ridge: PositiveFloat = 1.0
        """σ"""
        alpha: NonNegativeFloat = 0.4
        """How hard the target is pulled towards unknown."""
        gamma: Annotated[float, Field(ge=0, lt=1)] = 0.2
        """How hard the source is pushed away from it."""
        threshold: NonNegativeFloat = 0.5
        """OSNN's, for the first pseudo-labels."""
        rounds: PositiveInt = 10

    config: Config

    def solve(self, source: Samples, target: Samples) -> Predictions:
        config, unknown = self.config, len(self.task.classes)
        train = source.known + target.known
        pooled, n = (train + target).features, len(train)
        lengths = np.sqrt(squared_lengths(pooled)).clip(min=TINY)
        pooled /= lengths[:, None]
        cosines = pooled @ pooled.T

        # The first labels and the estimate of μ are made from the features at their own lengths.
        crossed = cosines[n:, :n] * lengths[n:, None] * lengths[:n]
        apart = distances_from_products(crossed, lengths[n:] ** 2, lengths[:n] ** 2)
        first = open_set_neighbour(apart, train.labels, config.threshold)
        labels = np.where(first.rejected, unknown, first.labels)
        products = cosines * np.outer(lengths, lengths) if config.mu is None else np.empty(0)

        scores_under = regression(cosines, train.labels, unknown, config)
        for _ in range(config.rounds):
            mu = (
                estimate_mu(products, train.labels, labels, unknown)
                if config.mu is None
                else config.mu
            )
            scores = scores_under(mmd_factor(train.labels, labels, unknown, mu))[n:]
            before, labels = labels, scores.argmax(1)
            if np.array_equal(labels, before):
                break
        return Predictions.from_scores(scores[:, :unknown], unknown=scores[:, unknown])


def regression(
    cosines: Floats, labels: Ints, unknown: int, config: Daod.Config
) -> Callable[[Floats], Floats]:
    """The function from U to the [N, C + 1] scores F = K·[B + λ·M·K]⁻¹·R, where M = UUᵀ/‖UUᵀ‖.

    B = (E − Ẽ + ρL)·K + σI is the same in every round, so it is factorised once, and M enters by
    the Woodbury identity. The [N, N] cosines are overwritten with K.
    """
    size, n = len(cosines), len(labels)
    graph = laplacian(cosines, config.neighbours)
    kernel = np.exp(np.subtract(cosines, 1, out=cosines), out=cosines)

    on_source, on_target = max(n, size - n) / n, config.alpha * max(n, size - n) / (size - n)
    weights = np.r_[np.full(n, (1 - config.gamma) * on_source), np.full(size - n, on_target)]
    wanted = np.zeros((size, unknown + 1))
    wanted[np.arange(n), labels] = on_source
    wanted[:n, unknown], wanted[n:, unknown] = -config.gamma * on_source, on_target

    system = (sparse.diags_array(weights) + config.manifold * graph) @ kernel
    system[np.diag_indices(size)] += config.ridge
    factors = linalg.lu_factor(system.T, overwrite_a=True, check_finite=False)

    def respond(right: Floats) -> Floats:
        return kernel @ linalg.lu_solve(factors, right, trans=1, check_finite=False)

    unaligned = respond(wanted)

    def scores(factor: Floats) -> Floats:
        if not config.alignment or not factor.any():
            return unaligned
        response = respond(factor)
        damping = np.linalg.norm(factor.T @ factor) / config.alignment * np.eye(factor.shape[1])
        return unaligned - response @ linalg.solve(
            damping + factor.T @ response, factor.T @ unaligned
        )

    return scores


def laplacian(cosines: Floats, neighbours: int) -> sparse.csr_array:
    """I − D^−½·W·D^−½, where W links each image to itself and to its most similar others."""
    size = len(cosines)
    columns = smallest(cosines, neighbours + 1, largest=True)
    # Signed features can have a negative cosine even to a neighbour.
    values = np.take_along_axis(cosines, columns, 1).clip(min=0)
    starts = np.arange(size + 1) * columns.shape[1]
    links = sparse.csr_array((values.ravel(), columns.ravel(), starts), (size, size))
    links = links.maximum(links.T)
    scale = sparse.diags_array(1 / np.sqrt(links.sum(1)).clip(min=TINY))
    return sparse.eye_array(size, format="csr") - scale @ links @ scale


def mmd_factor(source: Ints, target: Ints, unknown: int, mu: float) -> Floats:
    """[N, C + 1] U. As in the official code, a class that the target lacks keeps its other half."""
    known = target != unknown
    marginal = np.sqrt((1 - mu) * unknown) * mean_difference(np.ones(len(source), bool), known)
    by_class = [np.sqrt(mu) * mean_difference(source == c, target == c) for c in range(unknown)]
    return np.stack([marginal, *by_class], 1) * known.any()


def estimate_mu(products: Floats, source: Ints, target: Ints, unknown: int) -> float:
    """The class-wise share of the proxy A-distances, from linear SVMs' training errors."""

    def distance(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
        rows = np.flatnonzero(np.r_[first, second])
        kernel, domain = products[np.ix_(rows, rows)], (rows >= len(source)).astype(np.int64)
        return max(0.0, 2 * (2 * fit_svm(kernel, domain, 1.0).score(kernel, domain) - 1))

    classes = np.unique(target[target != unknown])
    if not len(classes):
        return 0.0
    marginal = distance(np.ones(len(source), bool), target != unknown)
    conditional = float(np.mean([distance(source == c, target == c) for c in classes]))
    mu = conditional / max(conditional + marginal, TINY)
    return mu if mu > 1e-3 else 0.0
