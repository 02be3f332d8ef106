"""Entropic optimal transport from images to prototypes."""

import numpy as np
from torch import Tensor

from shiftbench.methods.base.samples import Floats

ENTROPY, MARGINAL = 0.01, 0.5
KAPPA = MARGINAL / (MARGINAL + ENTROPY)


def sinkhorn(cosines: Tensor) -> Tensor:
    """[N, M] Three rounds of evening out prototypes and then images. Each row sums to 1."""
    plan = (cosines / 0.05).exp()
    for _ in range(3):
        plan = plan / plan.sum(0)
        plan = plan / plan.sum(1, keepdim=True)
    return plan


def unbalanced(
    cosines: Floats, shares: Floats, start: Floats, tolerance: float, copies: Floats | float = 1
) -> tuple[Floats, Floats]:
    """The [K, N] plan for even images and classes near `shares`, and its ln y.

    An image may stand for several `copies` of itself; with those counted, the plan's total is 1.

    The usual iteration x ← (a/Ey)^κ, y ← (β/Eᵀx)^κ takes hundreds of rounds, as κ is near 1.
    Newton's method finds its fixed point in a few, from the `start` that the last problem left.
    """
    kernel = np.exp((cosines - 1) / ENTROPY)
    wanted, identity = np.log(shares.clip(min=1e-300)), np.eye(len(shares))

    def at(log_y: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        y = np.exp(log_y - log_y.max())
        totals = y @ kernel
        x = copies * totals**-KAPPA
        pull = kernel @ x
        residual = log_y - KAPPA * (wanted - np.log(pull))
        # A factor common to all of y changes only the plan's total.
        return residual - residual.mean(), y, x, totals, pull

    log_y, (residual, y, x, totals, pull) = start, at(start)
    for _ in range(200):
        if (error := residual @ residual) < tolerance**2:
            break
        scaled = kernel * np.sqrt(x / totals)
        step = np.linalg.solve(
            identity - KAPPA**2 * (scaled @ scaled.T) * y / pull[:, None], residual
        )
        for _ in range(30):
            if (tried := at(log_y - step))[0] @ tried[0] < error:
                break
            step /= 2
        log_y, (residual, y, x, totals, pull) = log_y - step, tried
    kernel *= (y / (y @ pull))[:, None]
    kernel *= x / copies
    return kernel, log_y - log_y.max()
