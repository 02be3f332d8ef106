"""Give every target image a near source partner, and use the source images evenly."""

import numpy as np
import torch
from torch import Tensor

from shiftbench.datamodules.task import Ints

FOLD = 8500
BLOCK = 64
"""Two blocks of this many ResNet features fit a core's cache."""


def match(source: Tensor, target: Tensor, seed: int, fold: int = FOLD) -> Ints:
    """[M, 2] A source row and a target row, for each of the M target rows.

    The source is repeated, or sampled, to the target's size. Both are shuffled and cut into folds,
    and each fold gets its least perfect matching under the L1 distance. Time grows linearly with M.
    """
    rng = np.random.default_rng(seed)
    repeats = np.tile(np.arange(len(source)), len(target) // len(source))
    pool = repeats if len(repeats) else np.arange(len(source))
    sources = rng.permutation(np.r_[repeats, rng.permutation(pool)[: len(target) - len(repeats)]])
    targets = rng.permutation(len(target))
    pairs = []
    for start in range(0, len(target), fold):
        rows, supply = np.unique(sources[start : start + fold], return_counts=True)
        columns = targets[start : start + fold]
        partners = least_matching(l1_distances(source[rows], target[columns]), supply)
        pairs.append(np.c_[rows[partners], columns])
    return np.vstack(pairs)


def least_matching(costs: Tensor, supply: Ints) -> Ints:
    """[columns] Each column's row, where row i is used `supply[i]` times.

    This is the Hungarian algorithm's optimum on the repeated rows. The network simplex needs no
    repeats, and finds it some ten times sooner.
    """
    from ot import emd

    plan = emd(supply.astype(float), np.ones(costs.shape[1]), costs.double().numpy(), 2**62)
    return plan.argmax(0)


def l1_distances(a: Tensor, b: Tensor) -> Tensor:
    """[A, B] on the CPU. There, `pdist` is five times faster than `cdist`."""
    if a.is_cuda:
        return torch.cat([torch.cdist(part, b, p=1).cpu() for part in a.split(1024)])
    result = a.new_empty(len(a), len(b))
    for i, x in zip(range(0, len(a), BLOCK), a.split(BLOCK), strict=True):
        for j, y in zip(range(0, len(b), BLOCK), b.split(BLOCK), strict=True):
            # In pdist's list, row r's distances to y end the part that belongs to r.
            ends = torch.arange(len(x) + len(y) - 1, len(y) - 1, -1).cumsum(0)
            places = ends[:, None] + torch.arange(-len(y), 0)
            result[i : i + BLOCK, j : j + BLOCK] = torch.pdist(torch.cat([x, y]), 1)[places]
    return result
