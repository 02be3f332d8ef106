"""Entropic optimal transport from images to prototypes."""

import numpy as np
from torch import Tensor

from methods.core.samples import Floats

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
    cosines: Floats, shares: Floats, start: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """The [N, K] plan with total 1, for even rows and columns near `shares`, and its ln y.

    The usual iteration x ← (a/Ey)^κ, y ← (β/Eᵀx)^κ takes hundreds of rounds, as κ is near 1.
    Newton's method finds its fixed point in a few, from the `start` that the last problem left.
    """
    kernel = np.exp((cosines - 1) / ENTROPY)
    wanted, identity = np.log(shares.clip(min=1e-300)), np.eye(len(shares))

    def at(log_y: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        y = np.exp(log_y - log_y.max())
        totals = kernel @ y
        x = totals**-KAPPA
        pull = x @ kernel
        residual = log_y - KAPPA * (wanted - np.log(pull))
        # A factor common to all of y changes only the plan's total.
        return residual - residual.mean(), y, x, np.sqrt(x / totals)

    log_y, (residual, y, x, root) = start, at(start)
    for _ in range(200):
        if (error := np.linalg.norm(residual)) < tolerance:
            break
        scaled = kernel * root[:, None]
        jacobian = identity - KAPPA**2 * (scaled.T @ scaled) * y / (x @ kernel)[:, None]
        step = np.linalg.solve(jacobian, residual)
        for _ in range(30):
            if np.linalg.norm((tried := at(log_y - step))[0]) < error:
                break
            step /= 2
        log_y, (residual, y, x, root) = log_y - step, tried
    plan = kernel * y * x[:, None]
    return plan / plan.sum(), log_y - log_y.max()
