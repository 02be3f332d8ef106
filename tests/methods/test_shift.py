from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from shiftbench.methods import UNKNOWN, UNLABELLED, Samples
from shiftbench.methods.solvers.shift import neighbours
from shiftbench.methods.solvers.shift.neighbours import Graph
from shiftbench.methods.solvers.shift.shift import DAMPING, PULL, Shift, pulled
from shiftbench.methods.solvers.shift.space import Space
from tests.toys import mean_scores, toy_task


def domain(classes, each, shift, seed):
    centres, rng = np.random.default_rng(0).normal(size=(30, 64)), np.random.default_rng(seed)
    labels = np.repeat(classes, each)
    features = 1 + centres[labels] + rng.normal(size=(len(labels), 64)) * 0.7
    return Samples((features + shift * rng.normal(size=64)).astype(np.float32), labels)


def fit(source, target, labels=None, **options):
    labels = np.full(len(target), UNLABELLED) if labels is None else labels
    torch.manual_seed(0)
    method = Shift(in_features=64, task=toy_task(source.labels, labels), **options)
    return method, method.solve(source, Samples(target.features, labels))


def answers(predictions):
    return np.where(predictions.rejected, UNKNOWN, predictions.labels)


def test_the_mean_over_mutual_neighbours_equals_its_direct_statement(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 200)
    unit = F.normalize(torch.randn(40, 5, generator=torch.Generator().manual_seed(0)))
    cosines = unit @ unit.T
    near = [set(row.argsort(descending=True)[:4].tolist()) for row in cosines]
    mutual = torch.tensor([[j in near[i] and i in near[j] for j in range(40)] for i in range(40)])
    graph = Graph.to(unit, unit, 3)
    expected = F.normalize(mutual * cosines.relu(), p=1) @ unit
    torch.testing.assert_close(graph.mean(unit, graph.reach), expected)


def test_whitening_gives_the_shrunk_mahalanobis_cosine():
    x, a, b = torch.randn(3, 30, 6, generator=torch.Generator().manual_seed(0))
    space = Space(torch.zeros(2, 6), torch.eye(6)).whitened([a, b[:9]], 0.1)
    scatter = a.T @ a / 30 + b[:9].T @ b[:9] / 9
    products = x @ torch.linalg.inv(scatter + 0.1 * scatter.trace() * torch.eye(6)) @ x.T
    lengths = products.diagonal().sqrt()
    torch.testing.assert_close(
        space.target(x) @ space.target(x).T, products / lengths.outer(lengths)
    )


def test_a_prototype_moves_as_far_as_its_class_is_present():
    anchors, smooth = torch.eye(4)[:3], torch.eye(4)[[3, 3, 3, 3]]
    moved = pulled(anchors, smooth, torch.tensor([0, 0, 1, UNKNOWN]), torch.tensor([2.0, 1, 1, 9]))
    typical = (3 * 3 + 1 * 1) / 4
    pulls = [PULL * mass / (mass + DAMPING * typical) for mass in (3, 1, 0)]
    assert (moved[:, 3] / moved.diagonal()).tolist() == pytest.approx(pulls)


@pytest.mark.parametrize(
    ("known", "present", "each"),
    [
        (10, range(10), 40),
        (10, range(4), 40),
        (10, range(20), 40),
        (10, range(5, 15), 40),
        (4, range(30), 20),
        (2, range(2), 5),
        (2, range(4), 40),
    ],
    ids=["closed", "partial", "open", "universal", "mostly unknown", "two classes", "two, open"],
)
def test_one_configuration_serves_every_setting(known, present, each):
    target = domain(present, each, 0.5, seed=2)
    _, predictions = fit(domain(range(known), each, 0, seed=1), target)
    truth = np.where(target.labels < known, target.labels, UNKNOWN)
    for part in filter(np.any, [truth >= 0, truth < 0]):
        assert (answers(predictions) == truth)[part].mean() > 0.9


def test_target_labels_teach_a_class_that_the_source_does_not_and_what_is_unknown():
    source, target = domain(range(5), 30, 0, seed=1), domain(range(5), 30, 0.5, seed=2)
    source = source[source.labels != 2]
    truth = np.where(target.labels == 4, UNKNOWN, target.labels)
    granted = np.isin(target.labels, [2, 4]) & (np.arange(150) % 30 < 3)
    _, unaided = fit(source, target)
    _, aided = fit(source, target, np.where(granted, truth, UNLABELLED))
    assert (answers(aided) == truth)[truth >= 0].all()
    assert not (answers(unaided) == truth)[granted].any()
    assert aided.rejected[target.labels == 4].sum() > 3 * 3


def test_the_model_repeats_its_answers_and_takes_each_new_image_on_its_own():
    both = domain(range(12), 60, 0.5, seed=2)
    seen, new = both[np.arange(720) % 3 > 0], both[np.arange(720) % 3 == 0]
    method, predictions = fit(domain(range(8), 30, 0, seed=1), seen)
    again = method.model.predict(torch.from_numpy(seen.features))
    torch.testing.assert_close(again.columns(), predictions.columns())
    together = method.model.predict(torch.from_numpy(new.features))
    alone = method.model.predict(torch.from_numpy(new.features[:1]))
    torch.testing.assert_close(alone.columns(), together.select(slice(1)).columns())
    assert (answers(together) == np.where(new.labels < 8, new.labels, UNKNOWN)).mean() > 0.95


@pytest.mark.parametrize("images", [1, 2, 40])
def test_one_source_image_a_class_and_a_target_of_copies(images):
    source = domain(range(2), 1, 0, seed=1)
    _, predictions = fit(source, source[np.ones(images, int)])
    predictions.check(images, 2)
    assert (answers(predictions) == 1).all()


def test_it_rejects_almost_nothing_of_a_real_target_without_unknowns(real):
    scores = partial(
        mean_scores, method="shift", features=real("features/office31-dinov2-large.npz")
    )
    for setting in ("closed", "partial"):
        without, with_rejection = (
            scores(metric, setting=setting, pairs="dslr:webcam")["shift"]
            for metric in ("accuracy", "accuracy_with_rejection")
        )
        assert with_rejection > without - 1 > 95
