"""Each method is a LightningModule that any Trainer can fit."""

from dataclasses import dataclass, replace

import pytest
import torch
import torch.nn.functional as F
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint, WeightAveraging
from pytorch_lightning.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader

from shiftbench import InputError
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.run.fitting import fit
from shiftbench.datamodules import ClosedSet, OpenDomain, OpenSet, Predictions, Weak
from shiftbench.methods import (
    Batch,
    Dance,
    Dann,
    GradientMethod,
    Lsvm,
    Shift,
    Solver,
    SourceOnly,
    Sta,
    Uodtn,
)
from shiftbench.methods.deep.source_free import SourceFree
from shiftbench.methods.registry import registered
from tests.toys import toy_data
from tests.trainers import PAIR, Recorder, assert_equal, fitted, open_digits, predictions, trainer

GRADIENT = [name for name, method in registered().items() if issubclass(method, GradientMethod)]
OF_BATCHES = [name for name in GRADIENT if not registered()[name].requirements.whole_domains]
SHORTER = {"uniot": {"delay": 2}, "pada": {"interval": 4}}
SMALL_SPLIT = "3/0/1"


@pytest.fixture(autouse=True)
def without_tsne(monkeypatch):
    monkeypatch.setattr(SourceFree, "count_classes", lambda self, unit, multiples: 10)


def data_for(method, **options):
    setting = OpenDomain if method.requirements.class_graph else OpenSet
    return setting("digits", **PAIR, split=SMALL_SPLIT, **options)


@pytest.mark.parametrize("name", registered())
def test_a_plain_trainer_and_a_checkpoint_give_the_runners_predictions(name, tmp_path):
    method_class, options = registered()[name], SHORTER.get(name, {})
    data, is_solver = data_for(method_class, seed=1), issubclass(method_class, Solver)
    steps = {} if is_solver else {"steps": 12}
    method = method_class.from_datamodule(data, **options, **steps)
    fitting = trainer(saving := ModelCheckpoint(tmp_path))
    fitting.fit(method, data)
    assert fitting.global_step == steps.get("steps", 1)
    assert "accuracy" in fitting.test(method, data, verbose=False)[0]

    [spec] = plan(
        Options.parse(
            setting="open-domain" if method_class.requirements.class_graph else "open",
            method=name,
            split=SMALL_SPLIT,
            pairs="handwritten:printed",
            seeds=1,
            set={f"{name}.{option}": value for option, value in options.items()},
            **steps,
        ),
        print,
    )
    expected = fit(spec).predictions.columns()
    assert_equal(predictions(method, data).columns(), expected)
    loaded = method_class.load_from_checkpoint(saving.best_model_path, weights_only=True)
    assert_equal(predictions(loaded, data).columns(), expected)
    if not is_solver:
        logits = loaded.eval()(next(iter(data.test_dataloader())))
        assert logits.shape == (128, data.num_classes)


@pytest.mark.parametrize("name", GRADIENT)
def test_a_gradient_method_takes_clipping_accumulation_and_mixed_precision(name):
    method_class = registered()[name]
    data = data_for(method_class, track="finetune")
    options = {"steps": 6, "batch_size": 8} | SHORTER.get(name, {})
    seen = Recorder(lambda module, batch: module.global_step)
    extras = {"gradient_clip_val": 1.0, "accumulate_grad_batches": 2, "precision": "bf16-mixed"}
    method = fitted(method_class, data, seen, options=options, **extras)
    assert seen.notes == [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6]
    assert "accuracy" in trainer(precision="bf16-mixed").test(method, data, verbose=False)[0]


def own_loader(shape=(6,), rows=True):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(60) % 3
    centres = 3 * torch.randn(3, *shape, generator=generator)
    source, target = centres[labels] + torch.randn(2, 60, *shape, generator=generator)
    samples = [Batch(*sample) for sample in zip(source, target, labels, strict=True)]
    if rows:
        samples = [replace(s, target_rows=torch.tensor(i)) for i, s in enumerate(samples)]
    return DataLoader(samples, batch_size=12, shuffle=True, generator=generator), target, labels


@pytest.mark.parametrize("name", OF_BATCHES)
def test_a_method_that_needs_only_batches_trains_on_a_users_dataloader(name):
    loader, target, labels = own_loader()
    method = registered()[name](classes=3, in_features=6, target_size=60, steps=80, seed=0)
    fitting = trainer()
    fitting.fit(method, loader)
    assert fitting.global_step == 80
    found = Predictions.join(fitting.predict(method, DataLoader(target, 25)))
    assert (found.labels == labels).float().mean() > 0.9


@pytest.mark.parametrize("name", sorted(registered().keys() - OF_BATCHES))
def test_a_method_that_needs_whole_domains_says_so(name):
    with pytest.raises(InputError, match="whole domains or its own sampler"):
        registered()[name](classes=3, in_features=6)


def test_a_users_method_that_reads_whole_domains_is_refused_on_a_dataloader():
    class Whole(SourceOnly):
        def before_step(self, batch):
            self.features("target")

    with pytest.raises(InputError, match="from_datamodule"):
        trainer().fit(Whole(3, 6), own_loader()[0])


def test_a_backbone_replaces_in_features(tmp_path):
    def network():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())

    loader, target, _ = own_loader((3, 8, 8))
    method = Dance(classes=["a", "b", "c"], backbone=(given := network()), target_size=60, steps=5)
    before = given[0].weight.clone()
    trainer(saving := ModelCheckpoint(tmp_path)).fit(method, loader)
    assert method.track == "finetune"
    assert not torch.equal(given[0].weight, before)
    with pytest.raises(InputError, match="backbone"):
        Dance.load_from_checkpoint(saving.best_model_path)
    loaded = Dance.load_from_checkpoint(saving.best_model_path, backbone=network())
    assert_equal(loaded.eval()(target), method.eval()(target))
    assert Dance(3, backbone="small-cnn", target_size=1)(target).shape == (60, 3)
    assert Dann(3, backbone=nn.Linear(6, 9)).encoder.width == 9


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Dance(3, 6), "target_size"),
        (lambda: Dance(in_features=6), "classes"),
        (lambda: Dance(3), "in_features"),
        (lambda: Dance(3, 6, target_size=9, rate=0.1), "no option .* 'rate'.* lr"),
        (lambda: Dance(3, 6, target_size=9, temperature=0), "greater than 0"),
        (lambda: trainer().fit(Dance(3, 6, target_size=60), own_loader(rows=False)[0]), "rows"),
        (lambda: trainer().fit(Dann(3, 6), DataLoader(torch.ones(9, 6))), "Batch"),
        (lambda: trainer().test(Dann(3, 6), own_loader()[0]), "HScore"),
        (lambda: trainer().fit(Dann(3, 512), open_digits()), "other classes"),
        (lambda: trainer().fit(Dann(7, 6), open_digits()), "6 features"),
        (lambda: trainer().fit(Dance(7, 512, target_size=9), open_digits()), "9 target images"),
        (lambda: Lsvm.from_datamodule(open_digits(track="finetune")), "frozen features"),
        (lambda: Uodtn.from_datamodule(open_digits()), "new classes"),
        (lambda: predictions(Lsvm.from_datamodule(open_digits()), open_digits()), "not been fit"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("callbacks", "options"),
    [
        ([WeightAveraging()], {}),
        ([], {"gradient_clip_val": 1}),
        ([], {"accumulate_grad_batches": 2}),
    ],
)
def test_a_solver_refuses_what_needs_gradients(callbacks, options):
    data = open_digits()
    with pytest.raises(InputError, match="no gradient steps"):
        trainer(*callbacks, **options).fit(Lsvm.from_datamodule(data), data)


def test_a_solver_labels_only_its_own_images_but_shift_labels_any():
    data, other = open_digits(split=SMALL_SPLIT), OpenSet("digits", "printed", split=SMALL_SPLIT)
    lsvm, shift = Lsvm.from_datamodule(data), Shift.from_datamodule(data)
    for method in (lsvm, shift):
        trainer(precision="bf16-mixed").fit(method, data)
    with pytest.raises(InputError, match="only the images that it was fitted on"):
        predictions(lsvm, other)
    images = torch.cat(list(data.test_dataloader()))
    assert_equal(shift(images).argmax(1), predictions(shift, data).labels)
    trainer().fit(plain := Shift.from_datamodule(data), data)
    assert_equal(predictions(plain, data).columns(), predictions(shift, data).columns())


@pytest.mark.parametrize("name", ["source-only", "shift", "centring"])
def test_the_weak_setting_gives_the_runners_predictions(name):
    data, method_class = Weak("digits"), registered()[name]
    steps = {"steps": 9} if name in GRADIENT else {}
    parts = []
    for part in data.directions() if steps else [data]:
        trainer().fit(method := method_class.from_datamodule(part, **steps), part)
        parts.append(predictions(method, part))
        assert part.score(parts[-1])["accuracy"] > 0
    [spec] = plan(Options.parse(setting="weak", method=name, **steps), print)
    assert_equal(Predictions.join(parts).columns(), fit(spec).predictions.columns())


def test_stages_have_their_own_optimisers_and_resume_anywhere(tmp_path):
    data = data_for(Uodtn)
    kinds = Recorder(lambda module, batch: type(module.trainer.optimizers[0]).__name__)
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    watching = {"logger": CSVLogger(tmp_path), "log_every_n_steps": 1, "options": {"steps": 12}}
    whole = fitted(Uodtn, data, kinds, saving, LearningRateMonitor("step"), **watching)
    assert kinds.notes == ["SGD"] * 7 + ["Adam"] + ["SGD"] * 4
    assert all(parameter.requires_grad for parameter in whole.parameters())
    for step in (3, 7, 8, 9):
        file = tmp_path / f"step={step}.ckpt"
        resumed = fitted(Uodtn, data, options={"steps": 12}, ckpt_path=file)
        assert_equal(resumed.state_dict(), whole.state_dict())


def test_a_method_of_several_stages_says_what_would_spoil_it():
    data = open_digits(split=SMALL_SPLIT)
    with pytest.raises(InputError, match="WeightAveraging would mix"):
        fitted(Sta, data, WeightAveraging())
    with pytest.warns(UserWarning, match="stopped in stage 1 of 2"):
        fitted(Sta, data, max_steps=2)


@pytest.mark.parametrize("name", ["dann", "ovanet", "pada", "sgmd", "uniot"])
def test_weight_averaging_keeps_other_methods_buffers_in_place(name):
    data = ClosedSet("digits", **PAIR, split="4/0/0")
    options = {"steps": 4}
    averaged, last = (
        fitted(registered()[name], data, callback, options=options)
        for callback in (WeightAveraging(avg_fn=lambda old, new, count: new), Callback())
    )
    assert_equal(averaged.state_dict(), last.state_dict())


@pytest.mark.parametrize("steps_per_call", [1, 3])
def test_what_a_method_freezes_or_puts_in_evaluation_mode_stays_so(steps_per_call):
    class Careful(Dance):
        def build(self):
            super().build()
            self.encoder.network[0].requires_grad_(False)
            self.encoder.network[1].eval()

        def stages(self):
            first = self.stage(self.losses, trains={self.head: 1})
            refresh = lambda: self.features("target")  # noqa: E731
            return [first, replace(self.stage(self.losses), refresh=refresh, refresh_every=2)]

    data = toy_data("finetune")
    method = Careful.from_datamodule(data, steps=10, steps_per_call=steps_per_call).train()
    network = method.encoder.network
    before = {name: value.clone() for name, value in network.state_dict().items()}
    modes = Recorder(lambda module, batch: (network[1].training, network[4].training))
    trainer(modes).fit(method, data)
    predictions(method, data)
    changed = {
        name for name, value in network.state_dict().items() if not value.equal(before[name])
    }
    assert not changed & {"0.weight", "1.running_mean", "1.num_batches_tracked"}
    assert {"1.weight", "3.weight", "4.running_mean"} < changed
    assert {*modes.notes, (network[1].training, network[4].training)} == {(False, True)}
    assert [network[i].weight.requires_grad for i in (0, 3)] == [False, True]


def test_a_parameter_may_get_its_first_gradient_late():
    class Late(SourceOnly):
        def build(self):
            super().build()
            self.scale = nn.Parameter(torch.ones(()))

        def losses(self, batch):
            late = {"scale": self.scale**2} if batch.step > 3 else {}
            return super().losses(batch) | late

    assert fitted(Late, toy_data()).scale < 0.9


@pytest.mark.parametrize("base", [Dance, SourceOnly])
@pytest.mark.parametrize("width", [32, 5])
def test_a_neck_is_trained(base, width):
    class Necked(base):
        def build(self):
            self.neck = nn.Linear(self.encoder.width, width)
            super().build()

        def losses(self, batch):
            losses = super().losses(batch)
            return {"only": losses.get("clustering", losses["source"])}

    norms = Recorder(lambda module, batch: float(module.neck.weight.grad.norm()))
    method = fitted(Necked, toy_data(), norms)
    assert min(norms.notes) > 0
    if base is Dance:  # The bank follows the neck, and is not that of the first features.
        assert method.bank.vectors.norm(dim=1).tolist() == pytest.approx([1] * 41)


def test_dances_clustering_gives_a_neck_the_gradient_of_the_formula():
    class Necked(Dance):
        def build(self):
            super().build()
            self.neck = nn.Linear(32, 32)

        def losses(self, batch):
            unit = F.normalize(self.neck(batch.target))
            to_bank = (unit @ self.bank.vectors.T).index_fill(1, batch.target_rows, -1)
            to_batch = (unit @ unit.T).fill_diagonal_(-1)
            p = (torch.cat([unit @ self.head.weight.T, to_bank, to_batch], 1) / 0.05).softmax(1)
            direct = -0.05 * (p * (p + 1e-5).log()).sum(1).mean()
            losses = super().losses(batch)
            gradients = [
                torch.autograd.grad(loss, self.neck.weight, retain_graph=True)
                for loss in (losses["clustering"], direct)
            ]
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
            return losses

    assert fitted(Necked, toy_data(), options={"batch_size": 8}).global_step == 20


@pytest.mark.parametrize("field", ["lr", "steps", "momentum", "crop"])
def test_a_config_field_may_not_hide_one_of_the_recipe(field):
    members = {"__annotations__": {field: float}, field: 1.0}
    config = dataclass(frozen=True)(type("Config", (GradientMethod.Config,), members))
    with pytest.raises(TypeError, match=f"`{field}`, which would hide"):
        type("Hiding", (SourceOnly,), {"Config": config})


def test_an_option_may_have_the_name_of_an_argument(tmp_path):
    class Named(SourceOnly):
        @dataclass(frozen=True)
        class Config(SourceOnly.Config):
            weights: float = 1.0
            seed: int = 7

    saving = ModelCheckpoint(tmp_path)
    method = fitted(Named, toy_data(seed=2), saving, options={"weights": 0.5})
    loaded = Named.load_from_checkpoint(saving.best_model_path)
    assert loaded.config == method.config == Named.Config(weights=0.5)
    assert loaded.seed == 2
    apart = Named.from_datamodule(toy_data(), seed=3, options={"weights": 0.5})
    assert (apart.seed, apart.config) == (3, method.config)


def test_a_method_is_not_told_the_setting():
    class Curious(SourceOnly):
        def before_step(self, batch):
            for holder in (self, self.data, self.task, self.trainer.datamodule):
                names = [name for name in dir(holder) if not name.startswith("_")]
                told.extend(
                    repr(vars(holder).get(name, vars(type(holder)).get(name))) for name in names
                )
            told.append(repr(self.hparams))

    told = []
    fitted(Curious, data := open_digits(), options={"steps": 1})
    assert told
    assert not [text for text in told if "'open'" in text or "AnswerKey" in text]
    assert not hasattr(data.task_data, "name")


def test_a_dataset_default_that_is_no_option_is_named():
    method = type("Outdated", (SourceOnly,), {"dataset_defaults": {"digits": {"rate": 0.1}}})
    with pytest.raises(InputError, match=r"called 'rate'.* lr"):
        method.from_datamodule(open_digits())
