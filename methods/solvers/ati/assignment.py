"""Give each image a label at the least total cost, exactly."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, milp

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base.samples import Floats

FORBIDDEN = 1e9
"""The cost of a label that an image cannot have. Infinity would turn differences into NaN."""
ROUNDS = 300


def assign(costs: Floats, required: Ints) -> Ints:
    """[N] The cheapest labels under [N, L] costs such that each required label is used.

    Every image takes its cheapest label, but for one representative of each required label. Those
    are a rectangular assignment problem, whose costs are what they lose by it.
    """
    labels = costs.argmin(1)
    regrets = costs[:, required] - costs.min(1, keepdims=True)
    representatives, chosen = linear_sum_assignment(regrets)
    labels[representatives] = required[chosen]
    return labels


def assign_smoothly(costs: Floats, required: Ints, links: Ints, penalties: Floats) -> Ints:
    """The same, where each of [E, 2] links also costs the [L, L] symmetric penalty of its labels.

    Message passing rewrites the objective as a lower bound plus slacks that are never negative. A
    labelling whose slacks add up to at most some allowance uses no larger slack, so the integer
    programme needs only the few choices below it. The allowance grows until it proves the optimum.
    """
    edges, counts = np.unique(np.sort(links, axis=1), axis=0, return_counts=True)
    nodes, pairs = _slacks(costs, edges, counts[:, None, None] * penalties)
    allowance = 1e-3 * penalties.max() + 1e-9
    while True:
        labels, excess = _cheapest_within(allowance, nodes, pairs, edges, required)
        if labels is not None and excess <= allowance:
            return labels
        if labels is None and allowance > FORBIDDEN:
            raise ValueError("There are too few images to use every required label.")
        allowance = 4 * allowance if labels is None else min(4 * allowance, excess * (1 + 1e-6))


def _slacks(costs: Floats, edges: Ints, pairs: Floats) -> tuple[Floats, Floats]:
    """[N, L] and [E, L, L] costs whose sum differs from the objective only by a constant.

    Each round is an MPLP update of every edge (Globerson and Jaakkola, 2007). Edges that share no
    image are updated together.
    """
    beliefs = costs.copy()
    messages = np.zeros((2, len(edges), costs.shape[1]))
    # Labels go first, so that the minima are taken over whole contiguous blocks.
    groups = [
        (g, edges[g, 0], edges[g, 1], pairs[g].transpose(1, 0, 2).copy()) for g in _matchings(edges)
    ]
    bound = -np.inf
    for _ in range(ROUNDS):
        for group, first, second, penalty in groups:
            a, b = beliefs[first] - messages[0, group], beliefs[second] - messages[1, group]
            messages[0, group] = ((penalty + b.T[:, :, None]).min(0) - a) / 2
            messages[1, group] = ((penalty + a.T[:, :, None]).min(0) - b) / 2
            beliefs[first], beliefs[second] = a + messages[0, group], b + messages[1, group]
        bound, before = beliefs.min(1).sum(), bound
        if bound - before < 1e-9 * abs(bound):
            break
    pairs = pairs - messages[0][:, :, None] - messages[1][:, None, :]
    return beliefs - beliefs.min(1, keepdims=True), pairs - pairs.min((1, 2), keepdims=True)


def _matchings(edges: Ints) -> list[Ints]:
    colours = []
    used: dict[int, set[int]] = {}
    for first, second in edges.tolist():
        ends = used.setdefault(first, set()), used.setdefault(second, set())
        colours.append(min(set(range(len(ends[0]) + len(ends[1]) + 1)) - ends[0] - ends[1]))
        for end in ends:
            end.add(colours[-1])
    return [np.flatnonzero(np.equal(colours, colour)) for colour in sorted(set(colours))]


def _cheapest_within(
    allowance: float, nodes: Floats, pairs: Floats, edges: Ints, required: Ints
) -> tuple[Ints | None, float]:
    """The best labelling among the choices that the allowance leaves, and its total slack."""
    size, width = nodes.shape
    together = pairs + nodes[edges[:, 0], :, None] + nodes[edges[:, 1], None, :]
    image, label = np.nonzero(nodes <= allowance)
    edge, *ends = np.nonzero(together <= allowance)

    def ones(rows: Ints, count: int) -> sparse.csr_array:
        return sparse.csr_array(
            (np.ones(len(rows)), (rows, np.arange(len(rows)))), (count, len(rows))
        )

    # One variable for each choice of an image, then one for each choice of an edge. An image makes
    # one choice, each end of an edge agrees with its image, and required labels are used.
    choices = ones(image * width + label, size * width)
    agreement = [
        [
            -choices[(edges[:, i, None] * width + np.arange(width)).ravel()],
            ones(edge * width + end, len(edges) * width),
        ]
        for i, end in enumerate(ends)
    ]
    matrix = sparse.block_array(
        [[ones(image, size), None], *agreement, [ones(label, width)[required], None]]
    )
    lowest = np.r_[np.ones(size), np.zeros(2 * len(edges) * width), np.ones(len(required))]
    highest = np.r_[lowest[: len(lowest) - len(required)], np.full(len(required), np.inf)]
    result = milp(
        np.r_[nodes[image, label], pairs[edge, *ends]],
        constraints=LinearConstraint(matrix, lowest, highest),
        integrality=np.arange(matrix.shape[1]) < len(image),
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0},
    )
    if result.x is None:
        return None, np.inf
    return label[result.x[: len(image)] > 0.5], result.fun
