"""The solvers' maths, stated directly. `make speed` times against it, and the tests check by it."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base.samples import Floats


def daod(source: Floats, labels: Ints, target: Floats, guesses: Ints, mu: float) -> Floats:
    """The target's [m, C + 1] scores, with dense matrices and one solve in every round."""
    n, m, classes = len(source), len(target), labels.max() + 1
    pooled = np.vstack([source, target])
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    cosines = pooled @ pooled.T
    kernel = np.exp(cosines - 1)

    links = np.zeros_like(cosines)
    for row, nearest in enumerate(np.argsort(-cosines, axis=1)[:, :11]):
        links[row, nearest] = cosines[row, nearest]
    links = np.maximum(links, links.T)
    laplacian = np.eye(n + m) - links / np.sqrt(np.outer(links.sum(1), links.sum(1)))

    one_hot = np.eye(classes + 1)
    wanted = one_hot[np.r_[labels, np.full(m, classes)]]
    unwanted = np.vstack([one_hot[np.full(n, classes)], np.zeros((m, classes + 1))])
    pull = max(n, m) * np.diag(np.r_[np.full(n, 1 / n), np.full(m, 0.4 / m)])
    push = max(n, m) * np.diag(np.r_[np.full(n, 0.2 / n), np.zeros(m)])
    for _ in range(10):
        known = guesses < classes
        u = np.r_[np.full(n, 1 / n), -1.0 * known / known.sum()]
        mmd = (1 - mu) * classes * np.outer(u, u)
        for c in range(classes):
            u = np.r_[
                (labels == c) / (labels == c).sum(),
                -1.0 * (guesses == c) / max(1, (guesses == c).sum()),
            ]
            mmd += mu * np.outer(u, u)
        mmd /= np.linalg.norm(mmd)
        system = (pull - push + 50 * mmd + laplacian) @ kernel + np.eye(n + m)
        scores = (kernel @ np.linalg.solve(system, pull @ wanted - push @ unwanted))[n:]
        before, guesses = guesses, scores.argmax(1)
        if (guesses == before).all():
            break
    return scores


def objective(labels: Ints, costs: Floats, links: Ints, penalties: Floats) -> float:
    return costs[np.arange(len(costs)), labels].sum() + penalties[*labels[links].T].sum()


def integer_programme(costs: Floats, required: Ints, links: Ints, penalties: Floats) -> Ints:
    """ATI's assignment as its paper linearises it: a binary x and a continuous w for each cost."""
    size, width = costs.shape
    one_each = sparse.kron(sparse.eye(size), np.ones((1, width)))
    coverage = sparse.kron(np.ones((1, size)), np.eye(width)[required])
    blocks, objective = [[one_each], [coverage]], costs.ravel()
    lowest = np.ones(size + len(required))
    if len(links):
        # w_ct ≥ Σ δ_cc′·x_c′t′ − a_c·(1 − x_ct)
        neighbours = sparse.coo_array((np.ones(len(links)), links.T), (size, size))
        big = np.outer(neighbours.sum(1), penalties.sum(1)).ravel()
        locality = -sparse.kron(neighbours, penalties) - sparse.diags(big)
        blocks = [[one_each, None], [coverage, None], [locality, sparse.eye(costs.size)]]
        objective, lowest = np.r_[objective, np.ones(costs.size)], np.r_[lowest, -big]
    binary = np.arange(len(objective)) < costs.size
    highest = np.where(np.arange(len(lowest)) < size, 1, np.inf)
    result = milp(
        objective,
        constraints=LinearConstraint(sparse.bmat(blocks), lowest, highest),
        integrality=binary,
        bounds=Bounds(0, np.where(binary, 1, np.inf)),
        options={"mip_rel_gap": 0},
    )
    return result.x[binary].reshape(size, width).argmax(1)
