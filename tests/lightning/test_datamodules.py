"""Each setting is a DataModule that any LightningModule can train on."""

import copy
import pickle
from itertools import islice

import numpy as np
import pytest
import timm
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from shiftbench import HScore, InputError, datamodules
from shiftbench.datamodules import UNKNOWN, UNLABELLED, Batch, ClosedSet, OpenSet, Weak
from shiftbench.methods import Dance
from tests.trainers import PAIR, LinearProbe, Recorder, assert_equal, fitted, open_digits, trainer

SETTINGS = ["ClosedSet", "PartialSet", "OpenSet", "Universal", "Weak", "OpenDomain"]


def truth(data):
    return torch.tensor(data._spec.key.labels)


def batches(loader, count):
    return [vars(batch) for batch in islice(loader, count)]


@pytest.mark.parametrize("track", ["frozen", "finetune"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_needs_no_trainer_and_no_batch_holds_a_scored_label(setting, track):
    data = getattr(datamodules, setting)("digits", **PAIR, track=track)
    data.prepare_data()
    data.setup()
    loader, task = data.train_dataloader(), data.task
    assert isinstance(loader, DataLoader)
    shape = (512,) if track == "frozen" else (3, 8, 8)
    for batch in islice(loader, 60):
        assert isinstance(batch, Batch)
        assert batch.source.shape[1:] == batch.target.shape[1:] == shape
        assert (batch.source_labels >= 0).all()
        is_scored = np.isin(batch.target_rows, task.target.unlabelled)
        assert (batch.target_labels[is_scored] == UNLABELLED).all()

    scored = [data.task_data.inputs[role].read(task[role].unlabelled) for role in task.scored]
    for loader in (data.test_dataloader(), data.predict_dataloader()):
        assert isinstance(loader, DataLoader)
        assert_equal(torch.cat(list(loader)), torch.cat(scored))
    assert data.score(truth(data))["accuracy"] == 100


def test_an_ordinary_module_trains_and_is_scored():
    data = ClosedSet("digits", **PAIR)
    torch.manual_seed(0)
    probe, fitting = LinearProbe(data.in_features, data.num_classes), trainer(max_epochs=2)
    fitting.fit(probe, data)
    assert fitting.global_step == 500
    logits = torch.cat(fitting.predict(probe, data))
    scores = data.score(logits.argmax(1))
    assert scores["accuracy"] == pytest.approx(
        100 * (logits.argmax(1) == truth(data)).double().mean()
    )
    assert scores["accuracy"] > 45


def test_scores_of_labels_equal_those_of_predictions():
    data = open_digits()
    parts = trainer().predict(fitted(Dance, data, options={"steps": 100}), data)
    labels = torch.cat([part.labels.masked_fill(part.rejected, UNKNOWN) for part in parts])
    unknown_score = torch.cat([part.unknown_score for part in parts])
    whole = data.score(parts)
    assert 0 < whole["h_score"] < 100
    assert data.score(labels.numpy(), unknown_score) == {
        k: whole[k] for k in whole.keys() - {"oscr"}
    }
    assert "auroc" not in data.score(labels.tolist())

    metric = HScore()
    for predicted, true in zip(labels.split(100), truth(data).split(100), strict=True):
        metric.update(predicted, true)
    assert 100 * metric.compute() == pytest.approx(whole["h_score"], abs=1e-3)


def test_h_score_takes_the_classes_beyond_the_known_ones_as_unknown():
    predicted, true = torch.tensor([0, 0, 1, 3, 3, 0]), torch.tensor([0, 1, 1, 3, 7, 5])
    known, unknown = (1 + 1 / 2) / 2, 2 / 3
    assert HScore(3)(predicted, true) == pytest.approx(2 * known * unknown / (known + unknown))
    assert HScore()(predicted[:3], true[:3]).isnan()
    with pytest.raises(ValueError, match="UNKNOWN"):
        HScore()(predicted, -torch.ones_like(true))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda labels: labels[1:], "1200 scored images"),
        (lambda labels: labels.float(), "integer"),
        (lambda labels: labels.clamp(min=-1), "UNKNOWN"),
        (lambda labels: labels + 7, "from 0 to 6"),
        (lambda labels: ["mug"] * len(labels), "numbers"),
    ],
)
def test_labels_that_would_be_scored_wrongly_are_refused(spoil, message):
    data = open_digits()
    with pytest.raises(InputError, match=message):
        data.score(spoil(truth(data)))


@pytest.mark.parametrize("hook", ["training_step", "on_train_end", "predict_step"])
def test_scoring_raises_while_fitting_and_predicting(hook):
    data = open_digits()
    peeking = type("Peeking", (LinearProbe,), {hook: lambda self, batch=0: data.score(truth(data))})
    run = trainer(max_steps=1).predict if hook == "predict_step" else trainer(max_steps=1).fit
    with pytest.raises(RuntimeError, match="fitting or predicting"):
        run(peeking(512, 7), data)
    assert data.score(truth(data))["h_score"] == 100


def test_the_loader_is_stateful_with_and_without_workers():
    whole = open_digits(track="finetune").train_dataloader()
    first, second = batches(whole, None), batches(whole, 3)
    assert [int(batch["step"]) for batch in (first[0], first[-1], second[0])] == [0, 249, 250]

    loader = open_digits(track="finetune", num_workers=2).train_dataloader()
    assert_equal(batches(loader, 5), first[:5])
    resumed = open_digits(track="finetune").train_dataloader()
    resumed.load_state_dict(loader.state_dict())
    assert_equal(batches(resumed, 4), first[5:9])
    assert not torch.equal(first[0]["source_rows"], second[0]["source_rows"])


@pytest.mark.parametrize("saved_at", [7, 10])
def test_an_ordinary_module_resumes_within_an_epoch_and_at_its_end(saved_at, tmp_path):
    def rows(*callbacks, ckpt_path=None, **limit):
        seen = Recorder(lambda module, batch: batch.source_rows)
        fitting = trainer(seen, *callbacks, limit_train_batches=10, **limit)
        fitting.fit(LinearProbe(512, 7), open_digits(), ckpt_path=ckpt_path)
        return seen.notes

    when = {"every_n_epochs": 1} if saved_at == 10 else {"every_n_train_steps": saved_at}
    whole = rows(ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when), max_epochs=3)
    assert len({tuple(batch.tolist()) for batch in whole}) == 30
    assert_equal(rows(ckpt_path=tmp_path / f"step={saved_at}.ckpt", max_epochs=3), whole[saved_at:])


@pytest.mark.parametrize(("given", "recipe", "expected"), [(None, 9, 9), (5, 9, 5)])
def test_the_recipe_sets_the_batch_size_unless_the_datamodule_has_one(given, recipe, expected):
    sizes = Recorder(lambda module, batch: (len(batch.source), len(batch.target)))
    method = fitted(Dance, open_digits(batch_size=given), sizes, options={"batch_size": recipe})
    assert set(sizes.notes) == {(expected, expected)}
    assert method.recipe.batch_size == expected


def test_the_seed_decides_the_batches():
    first, again, other = (batches(open_digits(seed=s).train_dataloader(), 1) for s in (1, 1, 2))
    assert_equal(first, again)
    assert not torch.equal(first[0]["target_rows"], other[0]["target_rows"])


def test_a_datamodule_can_be_pickled_and_a_copy_of_a_method_shares_its_data():
    data = open_digits()
    method = Dance.from_datamodule(data)
    assert copy.deepcopy(method).data is method.data
    again = pickle.loads(pickle.dumps(data))
    assert_equal(batches(again.train_dataloader(), 1), batches(data.train_dataloader(), 1))


@pytest.mark.parametrize(
    ("data", "pair"),
    [
        (OpenSet(), ("handwritten", "printed")),
        (OpenSet("digits", target="Handwritten"), ("printed", "handwritten")),
        (OpenSet("digits", "printed"), ("printed", "handwritten")),
        (Weak("digits", "printed", "handwritten"), ("handwritten", "printed")),
    ],
)
def test_a_domain_that_is_left_out_is_filled_in(data, pair):
    assert (data.task.source.domain, data.task.target.domain) == pair


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "printed", "target": "printed"}, "Choose two domains"),
        ({"source": "amazon"}, "handwritten, printed"),
        ({"dataset": "imagenet"}, "no dataset"),
        ({"split": "mine"}, "ascending"),
        ({"track": "thawed"}, "frozen, finetune"),
        ({"seed": -1}, "seed"),
        ({"batch_size": 0}, "at least 1"),
        ({"transform": v2.Grayscale(3)}, "finetune"),
        ({"resident": True, "num_workers": 1}, "workers"),
        ({"backbone": nn.Conv2d(3, 4, 1)}, r"\[B, D\]"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        OpenSet(**options).setup()


def test_features_from_a_file_and_a_split_by_counts(tmp_path):
    paths = [f"{domain}/{name}/{i}" for domain in "ab" for name in "wxyz" for i in range(5)]
    features = np.random.default_rng(0).normal(size=(40, 6)).astype("f4")
    np.savez(tmp_path / "f.npz", features=features, paths=paths, backbone="mine")
    data = OpenSet(features=tmp_path / "f.npz", split="3/0/1", source="b")
    assert (data.task.classes, data.in_features) == (("w", "x", "y"), 6)
    served = torch.cat(list(data.test_dataloader()))
    assert sorted(served.tolist()) == sorted(features[:20].tolist())


class Pooled(nn.Module):
    def __init__(self, power=1):
        super().__init__()
        torch.manual_seed(0)
        self.convolution, self.power = nn.Conv2d(3, 5, 3), power

    def forward(self, images):
        return self.convolution(images).flatten(1) ** self.power


def test_a_module_as_a_frozen_backbone_is_never_served_another_modules_features():
    images = torch.cat(list(open_digits(track="finetune").test_dataloader()))
    for module in (Pooled(), Pooled(power=2)):
        features = torch.cat(list(open_digits(backbone=module).test_dataloader()))
        torch.testing.assert_close(features, module(images).detach(), atol=1e-4, rtol=1e-4)


def test_a_module_as_a_backbone_is_trained_as_a_copy():
    module = Pooled()
    method = fitted(Dance, open_digits(backbone=module, track="finetune"))
    assert_equal(module.state_dict(), Pooled().state_dict())
    assert not torch.equal(method.encoder.network.convolution.weight, module.convolution.weight)


def test_a_timm_module_brings_its_own_preprocessing():
    module = timm.create_model("test_vit.r160_in1k", num_classes=0)
    data = open_digits(backbone=module, track="finetune")
    assert data.backbone.preprocessing(finetune=True).crop == 160
    assert data.in_features == module.num_features


def first_images(**options):
    data = open_digits(track="finetune", **options)
    return next(iter(data.train_dataloader())).source, next(iter(data.test_dataloader()))


def test_a_random_transform_augments_only_training_and_follows_the_seed():
    train, test = first_images()
    flipped, same = first_images(transform=v2.RandomVerticalFlip())
    torch.testing.assert_close(same, test)
    upside_down = torch.isclose(flipped, train.flip(2), atol=1e-5).flatten(1).all(1)
    upright = torch.isclose(flipped, train, atol=1e-5).flatten(1).all(1)
    assert (upside_down | upright).all()
    assert upside_down.any()
    assert upright.any()
    assert_equal(first_images(transform=v2.RandomVerticalFlip(), num_workers=1)[0], flipped)


def test_a_transform_that_is_not_random_serves_the_scored_images_too():
    floats = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    for ours, plain in zip(first_images(transform=floats), first_images(), strict=True):
        torch.testing.assert_close(ours, 0.3 + 0.4 * plain)


def test_a_random_transform_with_its_own_normalisation_needs_a_test_transform():
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    random = [v2.RandomVerticalFlip(), *floats]
    with pytest.raises(InputError, match="test_transform"):
        first_images(transform=v2.Compose(random))
    _, test = first_images(transform=v2.Compose(random), test_transform=v2.Compose(floats))
    assert test.min() == 0
    _, test = first_images(transform=v2.Compose([*random, v2.Normalize([0.3] * 3, [0.4] * 3)]))
    torch.testing.assert_close(test, first_images()[1])
