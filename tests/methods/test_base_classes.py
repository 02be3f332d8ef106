"""The hardest demands that published methods make of the base classes, in miniature."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from shiftbench.methods import (
    UNLABELLED,
    CosineHead,
    Predictions,
    Solver,
    entropy,
    reject_by_entropy,
)
from shiftbench.methods.deep.source_only import SourceOnly
from shiftbench.methods.solvers.linear import class_means, distances
from tests.toys import fit_predict, toy_data, toy_task

SHORT = {"steps": 7, "batch_size": 5}


def test_stages_have_their_own_parts_and_may_draw_matched_pairs():
    """UODTN: source training, a graph network on no images, then joint training on pairs."""

    class Staged(SourceOnly):
        def build(self):
            self.head = CosineHead(self.encoder.width, len(self.task.classes))
            self.graph = nn.Linear(6, self.encoder.width)

        def stages(self):
            nearest = torch.cdist(self.features("target"), self.features("source")).argmin(1)
            self.pairs = np.stack([nearest.numpy(), np.arange(len(nearest))], 1)
            return [
                self.stage(self.losses, trains={self.encoder: 0.1, self.head: 1}),
                replace(self.stage(self.regress, trains={self.graph: 1}), domains=()),
                replace(self.stage(self.joint, trains={self.head: 1}), pairs=self.pairs),
            ]

        def regress(self, batch):
            return {"graph": F.mse_loss(self.graph(torch.eye(6)), self.head.weight)}

        def joint(self, batch):
            rows = torch.stack([batch.source_rows, batch.target_rows], 1)
            pairs_seen.update(map(tuple, rows.tolist()))
            return {"entropy": entropy(self.head(self.embed(batch)[1])).mean()}

        def after_step(self, batch):
            if batch.step == 6:
                parts = {"encoder": self.encoder, "head": self.head, "graph": self.graph}
                moved = {n for n, part in parts.items() if next(part.parameters()).grad is not None}
                trained.append(moved)

    trained, pairs_seen = [], set()
    data = toy_data("finetune")
    method = Staged.from_datamodule(data, steps=3 * 7, batch_size=5)
    fit_predict(method, data)
    assert trained == [{"encoder", "head"}, {"graph"}, {"head"}]
    assert len(pairs_seen) == 35
    assert pairs_seen <= set(map(tuple, method.pairs.tolist()))


def test_a_stage_can_relabel_the_whole_target_at_intervals():
    """GLC: the target alone, a frozen head, and pseudo-labels from a pass in evaluation mode."""

    class SourceFree(SourceOnly):
        def stages(self):
            self.pseudo = torch.zeros(len(self.task.target), dtype=torch.int64)
            adapt = self.stage(self.adapt, trains={self.encoder: 1})
            adapt = replace(adapt, domains=("target",), refresh=self.relabel, refresh_every=3)
            return [self.stage(self.losses), adapt]

        def relabel(self):
            events.append(("refresh", self.training))
            self.pseudo.copy_(self.head(self.features("target")).argmax(1))

        def adapt(self, batch):
            events.append(("step", self.encoder.training))
            source, target = self.embed(batch)
            assert len(source) == 0
            return {"pseudo": F.cross_entropy(self.head(target), self.pseudo[batch.target_rows])}

    events = []
    data = toy_data("finetune")
    fit_predict(SourceFree.from_datamodule(data, steps=2 * 7, batch_size=5), data)
    refresh, step = ("refresh", False), ("step", True)
    assert events == [refresh, step, step, step] * 2 + [refresh, step]


def test_a_decision_can_weigh_all_images_at_once():
    """UniOT: whether one image is rejected depends on all the others."""

    class Quota(SourceOnly):
        def decide(self, features, role):
            logits = self.head(features)
            return Predictions.from_logits(logits, h := entropy(logits), h > h.median())

    data = toy_data("finetune", target=301)
    assert fit_predict(Quota.from_datamodule(data, **SHORT), data).rejected.sum() == 150


def test_a_solver_can_learn_from_and_predict_both_domains():
    """CDA: each domain labels classes that the other does not."""

    class Prototypes(Solver):
        two_way = True

        def solve(self, source, target):
            _, means = class_means((source + target).labelled)
            return reject_by_entropy(-torch.tensor(distances((source + target).features, means)))

    truth = np.arange(60) % 6
    granted = np.arange(60) < 30
    labels = [np.where(granted & (truth % 2 == parity), truth, UNLABELLED) for parity in (1, 0)]
    task = replace(toy_task(*labels), scored=("source", "target"))
    data = toy_data(source=60, target=60, task=task)
    predictions = fit_predict(Prototypes.from_datamodule(data), data)
    expected = np.r_[truth[task.source.unlabelled], truth[task.target.unlabelled]]
    assert (predictions.labels.numpy() == expected).mean() > 0.9
    assert Prototypes.obstacle(task, "finetune")


@pytest.mark.parametrize(("joint", "passes"), [(False, 14), (True, 7)])
def test_batchnorm_sees_the_domains_apart_or_together(joint, passes):
    class Both(SourceOnly):
        domains = ("source", "target")
        joint_pass = joint

        def losses(self, batch):
            source, target = self.embed(batch)
            return {"gap": (source - target).square().mean()}

    data = toy_data("finetune")
    method = Both.from_datamodule(data, **SHORT)
    fit_predict(method, data)
    assert method.encoder.network[1].num_batches_tracked == passes


def test_divergence_is_an_error_and_not_a_score():
    class Diverging(SourceOnly):
        def losses(self, batch):
            return {"source": super().losses(batch)["source"] / 0}

    data = toy_data()
    with pytest.raises(FloatingPointError, match="'source' is not finite"):
        fit_predict(Diverging.from_datamodule(data, **SHORT), data)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: replace(p, labels=p.labels + 6),
        lambda p: replace(p, rejected=p.rejected[1:]),
        lambda p: replace(p, rejected=p.confidence),
        lambda p: replace(p, unknown_score=p.unknown_score * torch.nan),
    ],
)
def test_malformed_predictions_are_refused(spoil):
    sound = reject_by_entropy(torch.randn(9, 6))
    sound.check(9, 6)
    with pytest.raises((ValueError, TypeError, FloatingPointError)):
        spoil(sound).check(9, 6)
