import numpy as np
import pytest
import torch
from numpy.linalg import norm

from shiftbench.methods import UNKNOWN, UNLABELLED, Samples
from shiftbench.methods.solvers.cda import losses, pseudo_labels
from tests.toys import mean_scores, run_here

# Class 2 is only in the first domain and class 3 only in the second.
LABELS = [0, 0, 1, 1, 1, 2, UNKNOWN, UNLABELLED], [0, 1, 1, 3, 3, UNKNOWN, UNKNOWN, UNLABELLED]


def terms_of(x, labels, maps):
    latent = np.vstack([x[d] @ maps[d] for d in (0, 1)])
    both = Samples(np.vstack(x), np.concatenate(labels))
    return losses(both, np.arange(16) >= 8, latent)(torch.tensor(maps))


@pytest.mark.parametrize("seed", range(5))
def test_the_losses_equal_their_formulas(seed):
    rng = np.random.default_rng(seed)
    x, maps, y = rng.normal(size=(2, 8, 3)), rng.normal(size=(2, 3, 3)), np.array(LABELS)
    z = [x[d] @ maps[d] for d in (0, 1)]
    unknown = [z[d][i] for d in (0, 1) for i in range(8) if y[d][i] == UNKNOWN]

    def centre(d, c):
        return z[d][y[d] == c].mean(0)

    def summed_means(term):
        return sum(
            np.mean(
                [
                    term(norm(v - centre(d, c)), min(norm(v - u) for u in unknown))
                    for v, c in zip(z[d], y[d], strict=True)
                    if c >= 0
                ]
            )
            for d in (0, 1)
        )

    expected = {
        "marginal": norm(z[0][y[0] >= 0].mean(0) - z[1][y[1] >= 0].mean(0)) ** 2 / 2,
        "conditional": sum(norm(centre(0, c) - centre(1, c)) ** 2 for c in (0, 1)) / 2,
        "compactness": summed_means(lambda f_c, f_u: f_c**2) / 2,
        "separation": summed_means(lambda f_c, f_u: max(0, 1 + f_c - f_u)),
        "identity": sum(norm(w - np.eye(3)) ** 2 for w in maps),
    }
    assert {name: float(v) for name, v in terms_of(x, y, maps).items()} == pytest.approx(expected)


def test_without_unknown_images_there_is_no_separation_term():
    rng = np.random.default_rng(0)
    found = terms_of(
        rng.normal(size=(2, 8, 3)), np.clip(LABELS, -1, None), rng.normal(size=(2, 3, 3))
    )
    assert set(found) == {"marginal", "conditional", "compactness", "identity"}


def test_the_entropy_filter():
    probabilities = np.array(
        [
            [0.98, 0.01, 0.01],
            [0.9, 0.05, 0.05],
            [0.2, 0.2, 0.6],
            [0.3, 0.3, 0.4],
            [0.34, 0.33, 0.33],
        ]
    )
    given = np.array([UNLABELLED] * 4 + [1])
    assert pseudo_labels(probabilities, given, False).tolist() == [0, 0, UNLABELLED, UNLABELLED, 1]
    assert pseudo_labels(probabilities, given, True).tolist() == [
        0,
        UNLABELLED,
        UNKNOWN,
        UNLABELLED,
        1,
    ]


@pytest.mark.parametrize("weight", ["marginal", "compactness", "separation"])
def test_each_weight_changes_the_predictions(weight):
    options = {f"cda.{weight}": [0, 1], "cda.rounds": 2}
    (_, without), (_, with_it) = run_here(setting="weak", method="cda", set=options)
    assert (without.label != with_it.label).any()


def test_cda_beats_an_svm_without_adaptation(real):
    """On the quickest pair. The committed board has all three."""
    options = {"setting": "weak", "pairs": "dslr:webcam", "seeds": range(10)}
    found = mean_scores(
        "os", method="cda,lsvm", features=real("features/office31-resnet50.npz"), **options
    )
    assert found["cda"] >= found["lsvm"] + 2
