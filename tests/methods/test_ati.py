from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shiftbench.methods import UNLABELLED, Samples
from shiftbench.methods.solvers.ati.ati import Ati, assignment, centre_map, neighbour_links
from tests.toys import mean_scores
from tools.speed import direct


@pytest.mark.parametrize(
    ("outliers", "coverage", "neighbours", "labelled"),
    list(product([None, 0.3], [False, True], [0, 1, 2], [0, 2])),
)
def test_the_assignment_reaches_the_optimum(outliers, coverage, neighbours, labelled):
    config = Ati.Config(outliers=outliers, coverage=coverage, neighbours=neighbours)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        target, centres = rng.normal(size=(11, 3)), rng.normal(size=(4, 3)) * rng.uniform(0.3, 2)
        centres[0] += 2  # No image wants this one, so coverage has work to do.
        given = np.r_[rng.integers(4, size=labelled), np.full(11 - labelled, UNLABELLED)]
        found = assignment(centres, target, given, neighbour_links(target, neighbours), config)

        apart = cdist(target, centres)
        leaving = apart.min() + outliers * (apart.max() - apart.min()) if outliers else 1e4
        costs = np.c_[apart, np.full(11, leaving)]
        costs[:labelled] += 1e4 * (np.arange(5) != given[:labelled, None])
        nearest = cdist(target, target).argsort(1)[:, 1 : 1 + neighbours]
        links = np.array([(t, u) for t in range(11) for u in nearest[t]], int).reshape(-1, 2)
        locality = links, np.pad(cdist(centres, centres), (0, 1))
        required = np.arange(4 * coverage)
        best = direct.integer_programme(costs, required, *locality)

        assert set(required) <= set(found)
        values = [direct.objective(labels, costs, *locality) for labels in (found, best)]
        assert values[0] == pytest.approx(values[1], abs=1e-5)


@pytest.mark.parametrize("dependent", [False, True])
def test_the_map_is_where_gradient_descent_from_the_identity_ends(dependent):
    rng = np.random.default_rng(0)
    centres, target, labels = (
        rng.normal(size=(3, 7)),
        rng.normal(size=(20, 7)),
        np.arange(20) % 7 % 3,
    )
    centres -= dependent * centres.mean(0)
    descended = np.eye(7)
    for _ in range(3000):
        descended -= 0.005 * centres[labels].T @ (centres[labels] @ descended - target)
    into, out = centre_map(centres, Samples(target, labels))
    assert np.allclose(np.eye(7) + into @ out, descended, atol=1e-6)


def test_ati_gains_on_its_own_protocol_and_more_with_target_labels(real):
    file = real("features/office31-resnet50.npz")
    plain = mean_scores("os", method="ati,lsvm", split="busto", features=file)
    semi = mean_scores("os", method="ati", split="busto-semi", features=file)
    assert semi["ati"] > plain["ati"] >= plain["lsvm"] + 5
