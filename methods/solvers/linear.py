"""Linear algebra on feature matrices, whose rows are images."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base.samples import Floats, Samples

TINY = 1e-12
KRYLOV_SIZE = 200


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


def smallest(values: Floats, count: int, largest: bool = False) -> Ints:
    """[N, count] The columns of each row's smallest values, or largest, the most extreme first."""
    return torch.from_numpy(values).topk(min(count, values.shape[1]), largest=largest)[1].numpy()


def standardise(domain: Samples) -> Samples:
    """Divide each row by its sum, then give each dimension mean 0 and deviation 1.

    The sum is of absolute values. That changes nothing for histograms or ResNet features, and keeps
    signed ones, whose plain sum may be near zero, from blowing up or flipping.
    """
    x = np.abs(domain.features)
    np.multiply(domain.features, 1 / x.sum(1, keepdims=True).clip(min=TINY), out=x)
    x -= x.mean(0)
    deviations = np.sqrt(squared_lengths(x.T) / max(1, len(x) - 1))
    x *= 1 / np.where(deviations > TINY, deviations, np.inf)
    return domain.having(x)


def principal_axes(x: Floats, count: int | None = None) -> tuple[Floats, Floats]:
    """The largest variances, [k], and their orthonormal axes, [D, k], up to the rank of x.

    They come from whichever of the covariance and the Gram matrix is smaller. If that is still far
    larger than `count`, they are sought within a Krylov subspace, and so are approximate.
    """
    if count and min(x.shape) > (depth := max(3, KRYLOV_SIZE // count)) * count:
        basis, projected = _krylov(np.subtract(x, x.mean(0), dtype=np.float32), count, depth)
        variances, axes = principal_axes(projected)
        return variances[:count], basis @ axes[:, :count]
    centred, wide = x - x.mean(0), len(x) < x.shape[1]
    scatter = centred @ centred.T if wide else centred.T @ centred
    values, vectors = linalg.eigh(scatter, driver="evd", overwrite_a=True, check_finite=False)
    kept = np.flatnonzero(values > 1e-10 * values[-1])[::-1][:count]
    values, vectors = values[kept], vectors[:, kept]
    axes = centred.T @ (vectors / np.sqrt(values)) if wide else vectors
    return values / max(1, len(x) - 1), axes


def _krylov(x: NDArray[np.float32], count: int, depth: int) -> tuple[Floats, Floats]:
    """An orthonormal basis of block Lanczos on xᵀx (Musco and Musco, 2015), and x in that basis."""
    images = [np.random.default_rng(0).standard_normal((len(x), count), np.float32)]
    basis = np.empty((x.shape[1], 0), np.float32)
    for _ in range(depth):
        # A QR of the whole keeps the new block orthogonal even where x has no rank left.
        whole = np.hstack([basis, (images[-1].T @ x).T])
        block = linalg.qr(whole, mode="economic", check_finite=False)[0][:, -count:]
        basis = np.hstack([basis, block])
        images.append(x @ block)
    return basis.astype(np.float64), np.hstack(images[1:], dtype=np.float64)


def class_means(samples: Samples) -> tuple[Ints, Floats]:
    """The labels that occur, [C], and the mean of each, [C, D]."""
    classes = np.unique(samples.labels)
    members = classes[:, None] == samples.labels
    return classes, (members / members.sum(1, keepdims=True)) @ samples.features


def mean_difference(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> Floats:
    """[n + m] u, for which uᵀX is the mean of some source rows minus that of some target rows."""
    return np.r_[first / max(1, first.sum()), -1 * second / max(1, second.sum())]
