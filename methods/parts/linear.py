"""Linear algebra on feature matrices, whose rows are images."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from datamodules.task import Ints
from methods.core.samples import Floats, Samples

TINY = 1e-12


def unit_rows(x: Floats) -> Floats:
    return x / np.sqrt(squared_lengths(x)).clip(min=TINY)[:, None]


def squared_lengths(x: Floats) -> Floats:
    return np.einsum("ij,ij->i", x, x)


def distances(a: Floats, b: Floats) -> Floats:
    """[A, B] Euclidean."""
    return distances_from_products(a @ b.T, squared_lengths(a), squared_lengths(b))


def distances_from_products(products: Floats, rows: Floats, columns: Floats) -> Floats:
    """The same, from inner products and squared lengths."""
    return np.sqrt((rows[:, None] - 2 * products + columns).clip(min=0))


def smallest(values: Floats, count: int) -> Ints:
    """[N, count] The columns of each row's smallest values, smallest first."""
    count = min(count, values.shape[1])
    columns = values.argpartition(count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, np.take_along_axis(values, columns, 1).argsort(1), 1)


def standardise(domain: Samples) -> Samples:
    """Divide each row by its sum, then give each dimension mean 0 and deviation 1.

    The sum is of absolute values. That changes nothing for histograms or ResNet features, and keeps
    signed ones, whose plain sum may be near zero, from blowing up or flipping.
    """
    x = domain.features / np.abs(domain.features).sum(1, keepdims=True).clip(min=TINY)
    x -= x.mean(0)
    deviations = np.sqrt(squared_lengths(x.T) / max(1, len(x) - 1))
    x /= np.where(deviations > TINY, deviations, np.inf)
    return domain.having(x)


def principal_axes(x: Floats, count: int | None = None) -> tuple[Floats, Floats]:
    """The largest variances, [k], and their orthonormal axes, [D, k], up to the rank of x.

    They come from whichever of the covariance and the Gram matrix is smaller.
    """
    centred = x - x.mean(0)
    wide = len(x) < x.shape[1]
    scatter = centred @ centred.T if wide else centred.T @ centred
    size = len(scatter)
    if count is None or 4 * count > size:
        values, vectors = linalg.eigh(scatter, driver="evd", overwrite_a=True, check_finite=False)
    else:
        wanted = (size - count, size - 1)
        values, vectors = linalg.eigh(scatter, subset_by_index=wanted, check_finite=False)
    kept = np.flatnonzero(values > 1e-10 * values[-1])[::-1][:count]
    values, vectors = values[kept], vectors[:, kept]
    axes = centred.T @ (vectors / np.sqrt(values)) if wide else vectors
    return values / max(1, len(x) - 1), axes


def class_means(samples: Samples) -> tuple[Ints, Floats]:
    """The labels that occur, [C], and the mean of each, [C, D]."""
    classes = np.unique(samples.labels)
    members = classes[:, None] == samples.labels
    return classes, (members / members.sum(1, keepdims=True)) @ samples.features


def mean_difference(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> Floats:
    """[n + m] u, for which uᵀX is the mean of some source rows minus that of some target rows."""
    return np.r_[first / max(1, first.sum()), -1 * second / max(1, second.sum())]
