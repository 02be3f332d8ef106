import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.stats import zscore
from sklearn.calibration import _sigmoid_calibration
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from examples.surf_features import convert
from shiftbench.methods import UNKNOWN, UNLABELLED, Samples
from shiftbench.methods.solvers.classifiers import classify, open_set_neighbour, platt
from shiftbench.methods.solvers.coral import Coral
from shiftbench.methods.solvers.gfk import kernel_root
from shiftbench.methods.solvers.linear import principal_axes, standardise, unit_rows
from shiftbench.methods.solvers.sa import Sa
from shiftbench.methods.solvers.tca import Tca, transfer_components
from tests.toys import blobs, mean_scores, toy_task

TASK = toy_task([0, 1, 2], [UNLABELLED])
SIZES = [8, 60]
"""Fewer and more images than the 12 dimensions, which take different routes."""


def same_up_to_signs(a, b):
    return np.allclose(a * np.sign((a * b).sum(0)), b, atol=1e-7)


def test_standardising_is_the_papers_on_histograms_and_safe_on_signed_features():
    x = np.abs(blobs(20, 3).features)
    x[:, 0] = 0
    found = standardise(Samples(x, np.zeros(20))).features
    assert np.allclose(found[:, 1:], zscore(x[:, 1:] / x.sum(1, keepdims=True), ddof=1))
    assert not found[:, 0].any()
    signed = np.array([[1.0, -1], [1, -1.001], [1, -0.999], [-1, 1], [0, 0]])
    assert standardise(Samples(signed, np.zeros(5))).features[:3].std(0).max() < 0.01


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("count", [2, 5])
def test_principal_axes_equal_scikit_learns(size, count):
    x = blobs(size, 3).features
    variances, axes = principal_axes(x, count)
    assert np.allclose(variances, PCA(count).fit(x).explained_variance_)
    assert same_up_to_signs(axes, PCA(count).fit(x).components_.T)


@pytest.mark.parametrize("rank", [10, 500])
@pytest.mark.parametrize("count", [20, 80])
def test_approximate_axes_hold_nearly_all_the_variance_of_exact_ones(rank, count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, rank)) / np.arange(1, rank + 1) ** 0.5 @ rng.normal(size=(rank, 500))
    _, axes = principal_axes(x, count)
    assert np.allclose(axes.T @ axes, np.eye(min(rank, count)), atol=1e-4)
    exact = PCA(count, svd_solver="full").fit(x).explained_variance_.sum()
    assert (x @ axes).var(0, ddof=1).sum() > 0.999 * exact


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("terms", [1, 3], ids=["tca", "jda"])
def test_transfer_components_solve_the_generalised_eigenproblem(size, terms):
    x, u = unit_rows(blobs(size, 3).features), np.random.default_rng(0).normal(size=(size, terms))
    mmd, centring = u @ u.T / np.linalg.norm(u @ u.T), np.eye(size) - 1 / size
    _, vectors = linalg.eigh(x.T @ centring @ x, x.T @ mmd @ x + 0.1 * np.eye(12))
    found = transfer_components(x, u, Tca.Config(components=4, ridge=0.1))
    assert same_up_to_signs(found, unit_rows(vectors[:, ::-1][:, :4].T).T)


def test_the_flow_kernel_is_the_integral_along_the_geodesic():
    start, end = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 9, 3)))[0]
    # The geodesic by the Grassmann logarithm, which shares no step with the closed form.
    tangent = (end - start @ (start.T @ end)) @ np.linalg.inv(start.T @ end)
    left, values, right = np.linalg.svd(tangent, full_matrices=False)
    angles = np.arctan(values) * ((np.arange(2000) + 0.5) / 2000)[:, None]
    bases = [start @ right.T * np.cos(angle) + left * np.sin(angle) for angle in angles]
    root, still = kernel_root(start, end), kernel_root(start, start)
    assert np.allclose(root @ root.T, np.mean([b @ b.T for b in bases], 0), atol=1e-6)
    assert np.allclose(still @ still.T, start @ start.T, atol=1e-6)


@pytest.mark.parametrize("size", SIZES)
def test_coral_equals_its_formula(size):
    source, target = blobs(size, 3), blobs(size + 1, 4, shift=1)
    roots = [linalg.sqrtm(np.cov(d.features.T) + np.eye(12)) for d in (source, target)]
    mapped, unchanged = Coral(in_features=12, task=TASK).transform(source, target)
    assert np.allclose(mapped, source.features @ np.linalg.inv(roots[0]) @ roots[1])
    assert np.array_equal(unchanged, target.features)


def test_subspace_alignment_gives_the_papers_similarity():
    source, target = blobs(30, 3), blobs(40, 4, shift=1)
    ps, pt = (PCA(4).fit(d.features).components_.T for d in (source, target))
    a, b = Sa(in_features=12, task=TASK, components=4).transform(source, target)
    assert np.allclose(a @ b.T, source.features @ ps @ ps.T @ pt @ pt.T @ target.features.T)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("unknowns", [False, True])
def test_the_linear_svm_equals_scikit_learns(classes, unknowns):
    train, test = blobs(80, classes + unknowns), blobs(50, 6, shift=0.3).features
    labels = np.where(train.labels == classes, UNKNOWN, train.labels)
    found = classify("lsvm", Samples(train.features, labels), test, cost=0.1)
    expected = (
        SVC(C=0.1, kernel="linear", break_ties=True).fit(train.features, labels).predict(test)
    )
    assert np.array_equal(np.where(found.rejected, UNKNOWN, found.labels), expected)
    assert found.rejected.any() == unknowns


def test_platt_scaling_equals_scikit_learns():
    scores = np.random.default_rng(0).normal(size=60) + 2 * (inside := np.arange(60) < 15)
    slope, offset = _sigmoid_calibration(scores, inside)
    assert np.allclose(
        platt(scores, inside, scores), 1 / (1 + np.exp(slope * scores + offset)), atol=1e-4
    )


@pytest.mark.parametrize("verify", [True, False])
def test_the_open_set_neighbour_follows_its_rule(verify):
    train, test = blobs(40, 4), blobs(60, 7, shift=0.3)
    apart = cdist(test.features, train.features)
    found = open_set_neighbour(apart, train.labels, 0.9, verify)
    for row, label, rejected in zip(apart, found.labels, found.rejected, strict=True):
        (d1, first), *others = sorted(zip(row, train.labels, strict=True))
        d2, second = others[0] if verify else next(pair for pair in others if pair[1] != first)
        assert (label, rejected) == (first, first != second and d1 > 0.9 * d2)
    assert 0 < found.rejected.sum() < 60


def test_the_published_surf_results_are_reproduced(real, tmp_path):
    convert(real("features/office_caltech10_surf"), tmp_path / "surf.npz")
    published = {"tca": 46.2, "gfk": 43.1, "jda": 46.8, "coral": 48.8}
    options = {"setting": "closed", "method": list(published), "features": tmp_path / "surf.npz"}
    assert mean_scores("accuracy", **options) == pytest.approx(published, abs=2)
