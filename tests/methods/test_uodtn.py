import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from shiftbench.benchmark import InputError, bench
from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.datasets.folders import walk
from shiftbench.methods import Batch
from shiftbench.methods.base.schedule import Schedule
from shiftbench.methods.deep.uodtn.baselines import PmdBgcn, Zgcn
from shiftbench.methods.deep.uodtn.classifiers import as_rows
from shiftbench.methods.deep.uodtn.graph import imagenet_rows
from shiftbench.methods.deep.uodtn.matching import l1_distances, match
from shiftbench.methods.deep.uodtn.paired import matching_discrepancy
from shiftbench.methods.deep.uodtn.uodtn import (
    Uodtn,
    adversarial_discrepancy,
    limited_balance,
)
from shiftbench.methods.nn.encoders import Encoder
from tests.toys import fit_predict, picture, run_here, toy_data

TINY = "test_resnet.r160_in1k"
# Two ImageNet classes and one other are known; sheep is new.
WNIDS = ("n02129604", "n02129165", "n02403454", "n02411705")


def test_l1_distances():
    torch.manual_seed(0)
    a, b = torch.randn(130, 9), torch.randn(70, 9)
    assert np.allclose(l1_distances(a, b), cdist(a, b, "cityblock"), atol=1e-4)


@pytest.mark.parametrize(("sources", "fold"), [(7, 100), (7, 16), (90, 16)])
def test_each_fold_is_matched_as_the_hungarian_algorithm_would(sources, fold):
    torch.manual_seed(0)
    source, target = torch.randn(sources, 5), torch.randn(45, 5)
    pairs = match(source, target, seed=0, fold=fold)
    assert sorted(pairs[:, 1]) == list(range(45))
    uses = np.bincount(pairs[:, 0], minlength=sources)
    assert uses.min() == 45 // sources or uses.min() > 45 // sources > 0
    assert uses.max() <= 2 * (45 // sources) + 1
    for part in np.split(pairs, range(fold, 45, fold)):
        costs = cdist(source[part[:, 0]], target[part[:, 1]], "cityblock")
        assert costs.trace() == pytest.approx(costs[linear_sum_assignment(costs)].sum())


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Makes a method and its data on WordNet's graph, with a toy ImageNet head and word vectors."""
    glove = tmp_path / "glove.txt"
    glove.write_text("tiger 1 0\nlion 1 1\ncow 0 1\nsheep 0 2\nram 1 2\n")
    task = replace(toy_data(classes=3).task, classes=tuple("abcd"), new_classes=1, wnids=WNIDS)
    head = torch.randn(1000, 33, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(Encoder, "imagenet_head", lambda self: head)

    def method_and_data(method_class, **options):
        method = method_class(in_features=32, task=task, seed=0, glove=glove, **options)
        return method, toy_data(classes=3, task=task)

    return method_and_data


def joint_losses(method_class, build, **options):
    """The method in evaluation mode, a batch of which some pairs agree, and its losses."""
    method, _ = build(method_class, adapter=False, **options)
    [joint] = method.eval().joint_stages()
    method._schedule = Schedule(method, [replace(joint, find_pairs=None)])
    torch.manual_seed(0)
    source = 6 * torch.randn(24, 32)
    target = (source + 3 * torch.randn(24, 32)).requires_grad_()
    labels = torch.arange(24) % 3
    batch = Batch(source, target, labels, labels, labels, labels, torch.tensor(120.0))
    return method, batch, method.joint_losses(batch)


@pytest.mark.parametrize("whole_batch", [False, True])
@pytest.mark.parametrize("form", ["adversarial", "distance"])
def test_the_joint_losses_equal_their_formulas(build, form, whole_batch):
    method, batch, found = joint_losses(Uodtn, build, form=form, whole_batch=whole_batch)
    ps, pt = method.head(batch.source).softmax(1), method.head(batch.target).softmax(1)
    s = [sum(a[c] * b[c] for c in range(3)) for a, b in zip(ps, pt, strict=True)]
    q = [max(p[:3]) for p in pt]
    doubtful = [i for i in range(24) if not (q[i] > 0.5 and s[i] > 0.6)]
    assert 6 < len(doubtful) < 22
    mean, w = sum(pt[i][3] for i in doubtful) / len(doubtful), 1 / 4
    w *= 24 / len(doubtful) if whole_batch else 1

    if form == "distance":
        near = [(batch.source[i] - batch.target[i]).norm() for i in range(24) if s[i] > 0.6]
        discrepancy, sign = sum(near) / (len(near) + 1e-4), 1
    else:
        images = [(f, p, 1) for f, p in zip(batch.source, ps, strict=True)]
        images += [(batch.target[i], pt[i], 0) for i in range(24) if q[i] > 0.4 and s[i] > 0.5]
        terms = []
        for f, p, label in images:
            probability = method.critic(f[None]).sigmoid()[0, 0]
            weight = 1 + torch.exp((p * (p + 1e-7).log()).sum())
            terms.append(-weight * (probability if label else 1 - probability).log())
        discrepancy, sign = sum(terms) / len(terms), -(2 / (1 + math.exp(-1)) - 1)

    rows, head = method.gcn(), torch.cat([as_rows(method.head.known), as_rows(method.head.new)])
    wanted = torch.cat([head, method.auxiliary_rows])
    errors = ((rows - wanted) ** 2).sum(1) / 2
    expected = {
        "source": -sum(p[y].log() for p, y in zip(ps, batch.source_labels, strict=True)) / 24,
        "balance": 3 * (mean + w**2 / mean),
        "discrepancy": 0.7 * discrepancy,
        "graph": 1.5 * (errors[:3].mean() + errors[3] + errors[4:].mean()),
    }
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    ours, plain = (
        torch.autograd.grad(d["discrepancy"], batch.target)[0] for d in (found, expected)
    )
    torch.testing.assert_close(ours, sign * plain, rtol=1e-2, atol=1e-4)


def test_the_baselines_losses_equal_their_formulas(build):
    method, batch, found = joint_losses(PmdBgcn, build)
    mass = sum(p[3] for p in method.head(batch.target).softmax(1)) / 24
    torch.testing.assert_close(found["balance"], -0.4 * mass)
    torch.testing.assert_close(
        found["discrepancy"], 0.1 * F.pairwise_distance(batch.source, batch.target).mean()
    )


def test_an_empty_gate_or_mask_gives_no_loss_and_no_nan():
    torch.manual_seed(0)
    x, nobody = torch.rand(6, 3, requires_grad=True), torch.zeros(3, dtype=torch.bool)
    for loss in (limited_balance(x[0], nobody, 0.3), matching_discrepancy(x[:3], x[3:], nobody)):
        assert loss == 0
        assert not torch.autograd.grad(loss, x)[0].any()
    source_alone = ((1 + (-x[:3, 1]).exp()) * F.softplus(-x[:3, 0])).mean()
    torch.testing.assert_close(adversarial_discrepancy(x[:, 0], x[:, 1], nobody), source_alone)
    assert limited_balance(torch.zeros(3), ~nobody, 0.3).isfinite()


def test_imagenets_rows_stay_frozen_and_the_head_starts_as_the_graphs_output(build):
    method, data = build(Zgcn, steps=16)
    before = method.source_rows().detach()
    fit_predict(method, data)
    pretrained = method.encoder.imagenet_head()
    assert torch.equal(
        method.source_rows()[:2], pretrained[[imagenet_rows()[w] for w in WNIDS[:2]]]
    )
    assert not torch.equal(method.source_rows()[2], before[2])
    assert (method.auxiliary_rows == pretrained[imagenet_rows()["n02412080"]]).all(1).any()  # Ram.
    torch.testing.assert_close(as_rows(method.head.new), method.eval().gcn()[3:4])


@pytest.mark.parametrize("track", ["frozen", "finetune"])
@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("uodtn", "balance"),
        ("uodtn", "discrepancy"),
        ("uodtn", "graph_weight"),
        ("uodtn-distance", "discrepancy"),
        ("bgcn", "balance"),
        ("pmd-bgcn", "discrepancy"),
        ("sgmd", "discrepancy"),
        ("pmd", "discrepancy"),
    ],
)
def test_each_loss_changes_the_predictions(track, method, option):
    values = {f"{method}.{option}": [0, 3]}
    if method in ("uodtn-distance", "sgmd"):  # So short a run is not sure enough to open the gate.
        values[f"{method}.gate"] = 0.05
    if method.startswith("uodtn") and track == "frozen":  # Its own would change only a few labels.
        values[f"{method}.lr"] = 5e-4
    steps = 30 if method in ("sgmd", "pmd") else 90  # The others have three stages.
    options = {"track": track, "pairs": "handwritten:printed", "steps": steps, "set": values}
    (_, without), (_, with_it) = run_here(setting="uodr", method=method, **options)
    assert (without.label != with_it.label).any()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The options for a small ResNet with an ImageNet head, which needs no download."""
    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model(TINY).state_dict(), file)
    return {"backbone": TINY, "weights": file, "setting": "open-domain", "debug": True}


def test_i2awa_runs_from_its_official_layout(tiny, tmp_path):
    card = cards()["i2awa"]
    for i, (name, wnid) in enumerate(card.wnids.items()):
        for j in range(2):
            folder = tmp_path / "i2awa/Animals_with_Attributes2/JPEGImages" / name
            picture(folder / f"{name}_1000{j}.jpg", 70_001 * (4 * i + j))
            if name not in card.domains["3d2"].lacks:
                picture(tmp_path / f"i2awa/3D2/{name}-{wnid}/{j}.gif", 70_001 * (4 * i + j + 2))
    results = bench(
        **tiny, dataset="i2awa", data=tmp_path, method="uodtn", steps=4, out=tmp_path / "r"
    )
    assert results[["source", "target"]].to_numpy().tolist() == [["3d2", "awa2"]]
    record = next(tmp_path.glob("r/*/uodtn/*/record.json"))
    assert '"share": 0.09' in record.read_text()
    sheet = record.with_name("new-classes.html").read_text()
    assert all(f"<h2>{name} (" in sheet for name in card.domains["3d2"].lacks)


def test_fine_tuning_runs_on_real_pictures(tiny, real, tmp_path):
    options = {"method": "uodtn", "track": "finetune", "steps": 3, "out": tmp_path}
    results = bench(**tiny, **options, dataset=real("animals_od"))
    assert results.known_accuracy.between(0, 100).tolist() == [True]


def test_a_backbone_without_an_imagenet_head_is_refused(real, tmp_path):
    options = {"dataset": real("animals_od"), "method": "uodtn", "out": tmp_path}
    with pytest.raises(InputError, match=r"ImageNet head, and vit_small.* has none"):
        bench("open-domain", backbone="vit_small_patch14_dinov2.lvd142m", **options)


def test_features_that_the_imagenet_head_cannot_read_are_refused(real, tmp_path):
    folder = real("animals_od")
    paths = [path for images in walk(folder).values() for path in images]
    features = np.random.default_rng(0).random((len(paths), 16))
    np.savez(tmp_path / "f.npz", features=features, paths=paths, backbone="resnet50.tv_in1k")
    with pytest.raises(InputError, match="the 2048 features"):
        bench("uodr", dataset=folder, features=tmp_path / "f.npz", method="zgcn", out=tmp_path)
