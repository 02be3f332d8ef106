import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from shiftbench.methods import UNLABELLED, Samples
from shiftbench.methods.solvers.classifiers import classify
from shiftbench.methods.solvers.daod import Daod, estimate_mu, mmd_factor, regression
from shiftbench.methods.solvers.linear import unit_rows
from tests.toys import blobs, run_here, toy_task
from tools.speed import direct


@pytest.mark.parametrize("mu", [0, 0.3, 1])
@pytest.mark.parametrize("target_classes", [6, 2], ids=["unknown classes", "absent classes"])
def test_the_low_rank_route_equals_a_dense_solve(mu, target_classes):
    source, target = blobs(40, 4), blobs(55, target_classes, shift=0.5)
    first = classify("osnn", source, target.features)
    guesses = np.where(first.rejected, 4, first.labels)
    expected = direct.daod(source.features, source.labels, target.features, guesses, mu)

    hidden = Samples(target.features, np.full(55, UNLABELLED))
    daod = Daod(in_features=12, task=toy_task(source.labels, hidden.labels), mu=mu)
    found = daod.solve(source, hidden)
    assert np.array_equal(found.labels, expected[:, :4].argmax(1))
    assert np.allclose(found.unknown_score, expected[:, 4] - expected[:, :4].max(1), atol=1e-10)


def test_with_no_known_target_image_there_is_nothing_to_align():
    pooled = blobs(30, 3)
    labels, products = pooled.labels[:20], unit_rows(pooled.features) @ unit_rows(pooled.features).T
    nothing = mmd_factor(
        labels, np.full(10, 3), 3, estimate_mu(products, labels, np.full(10, 3), 3)
    )
    something = mmd_factor(labels, pooled.labels[20:], 3, 0.5)
    unaligned = regression(products.copy(), labels, 3, Daod.Config(alignment=0))(something)
    assert np.array_equal(regression(products, labels, 3, Daod.Config())(nothing), unaligned)


def test_mu_is_the_class_wise_share_of_the_proxy_distances():
    def distance(a, b):
        x, domain = np.vstack([a, b]), np.r_[np.zeros(len(a)), np.ones(len(b))]
        return 2 * (1 - 2 * np.mean(SVC(kernel="linear").fit(x, domain).predict(x) != domain))

    source, target = blobs(90, 3), blobs(120, 4, shift=0.1)
    s, t = source.features, target.features
    marginal = distance(s, t[target.labels < 3])
    by_class = np.mean([distance(s[source.labels == c], t[target.labels == c]) for c in range(3)])
    pooled = np.vstack([s, t])
    mu = estimate_mu(pooled @ pooled.T, source.labels, target.labels, 3)
    assert mu == pytest.approx(by_class / (by_class + marginal))
    assert 0.5 < mu < 1


@pytest.mark.parametrize("pair", ["amazon:webcam", "dslr:amazon", "webcam:dslr"])
def test_every_label_of_the_official_code_is_reproduced(real, pair):
    expected = pd.read_csv(real(f"expected/daod/{pair.replace(':', '-')}.csv"))
    file = real("features/office31-resnet50.npz")
    [(_, found)] = run_here(method="daod", set="daod.mu=0.5", pairs=pair, features=file)
    assert dict(found[["path", "label"]].to_numpy()) == dict(expected.to_numpy())
