"""A method's own Lightning hooks, and Lightning's other tools, have their effect or say why not."""

import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint, StochasticWeightAveraging
from pytorch_lightning.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader

from shiftbench import HScore, InputError, bench
from shiftbench.benchmark.plan.user_code import UserCode
from shiftbench.datamodules import OpenSet
from shiftbench.methods import Dance, SourceOnly, Sta
from tests.trainers import Recorder, assert_equal, fitted, open_digits, predictions, trainer

HOOKS = """
import torch
from pytorch_lightning.callbacks import WeightAveraging
from shiftbench.methods import Dance

class Clipped(Dance):
    def on_before_optimizer_step(self, optimizer):
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)

class Averaged(Dance):
    def configure_callbacks(self):
        return [WeightAveraging()]

class Decayed(Dance):
    def on_train_batch_end(self, *arguments):
        self.head.temperature *= 0.99

class WithAdam(Dance):
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)

class OwnStep(Dance):
    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self(batch.source + 0.1), batch.source_labels)
"""


@pytest.mark.parametrize("name", ["Clipped", "Averaged", "Decayed", "WithAdam", "OwnStep"])
def test_bench_keeps_to_a_methods_own_hooks(name, tmp_path):
    (file := tmp_path / "hooks.py").write_text(HOOKS)
    options = {"pairs": "handwritten:printed", "steps": 40, "out": tmp_path / "runs"}
    [auroc] = bench(method=f"{file}:{name}", debug=True, **options).auroc
    data = open_digits()
    own, plain = (
        data.score(predictions(fitted(method, data, options={"steps": 40}), data))["auroc"]
        for method in (getattr(UserCode.load(file).module, name), Dance)
    )
    assert auroc == own != plain
    assert pd.read_csv(next(tmp_path.glob("runs/*/*/*/losses.csv"))).step.tolist() == [40]


def test_a_method_imports_the_packages_of_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/constants.py").write_text("SCALE = 3\n")
    (tmp_path / "project/mine.py").write_text("from project.constants import SCALE\n")
    assert UserCode.load(tmp_path / "project/mine.py").module.SCALE == 3


@pytest.mark.parametrize("hook", ["setup", "on_train_start", "on_train_batch_start"])
def test_a_hook_that_does_not_call_super_is_named(hook):
    forgetful = type("Forgetful", (SourceOnly,), {hook: lambda self, *args, **kwargs: None})
    with pytest.raises((InputError, RuntimeError), match=f"`{hook}`.* must call"):
        fitted(forgetful, open_digits())


def test_the_tuners_learning_rate_is_the_one_that_trains(tmp_path):
    data = open_digits()
    model, tuning = Dance.from_datamodule(data, steps=40), trainer(default_root_dir=tmp_path)
    lr = Tuner(tuning).lr_find(model, data, num_training=30).suggestion()
    tuning.fit(model, data)
    assert model.recipe.lr == model.hparams.lr == lr != 0.01
    assert_equal(
        model.state_dict(), fitted(Dance, data, options={"steps": 40, "lr": lr}).state_dict()
    )
    with pytest.raises(InputError, match="lr_find"):
        Tuner(trainer(default_root_dir=tmp_path)).lr_find(Sta.from_datamodule(data), data)


def test_an_option_that_is_changed_too_late_is_refused():
    model = Dance.from_datamodule(data := open_digits())
    model.hparams.temperature = 0.1
    with pytest.raises(InputError, match=r"hparams\.temperature"):
        trainer().fit(model, data)


def test_our_loader_on_its_own_gives_what_the_datamodule_gives_and_may_go_with_validation():
    class Validated(Dance):
        def validation_step(self, batch):
            self.log("confidence", self(batch).softmax(1).amax(1).mean())

    class Peeking(Callback):
        def on_train_end(self, trainer, module):
            with pytest.raises(RuntimeError, match="fitting"):
                data.score(torch.zeros(1200, dtype=torch.int64))

    options, data = {"steps": 20, "batch_size": 8}, open_digits()
    model, fitting = Validated.from_datamodule(data, **options), trainer(Peeking())
    fitting.fit(model, data.train_dataloader(), DataLoader(torch.rand(9, 512), 3))
    assert "confidence" in fitting.callback_metrics
    assert_equal(model.state_dict(), fitted(Dance, open_digits(), options=options).state_dict())


def test_other_inputs_than_a_method_was_built_for_are_refused(tmp_path):
    fitted(Dance, open_digits(), saving := ModelCheckpoint(tmp_path))
    model = Dance.load_from_checkpoint(saving.best_model_path)
    as_wide = nn.Sequential(nn.Flatten(), nn.Linear(192, 512))
    with pytest.raises(InputError, match="backbone small-cnn"):
        trainer().test(model, open_digits(backbone=as_wide))
    with pytest.raises(InputError, match="frozen track"):
        trainer().test(model, open_digits(track="finetune"))
    assert len(predictions(model, OpenSet("digits", "printed")).labels) == 1797


def test_a_checkpoint_does_not_resume_with_other_images_or_another_optimiser(tmp_path):
    fitted(SourceOnly, open_digits(), saving := ModelCheckpoint(tmp_path), max_steps=5)
    file = saving.best_model_path
    with pytest.raises(InputError, match=r"lr=0\.01"):
        fitted(SourceOnly, open_digits(), options={"lr": 0.5}, ckpt_path=file)
    with pytest.raises(InputError, match="other images"):
        fitted(SourceOnly, OpenSet("digits", "printed"), ckpt_path=file)
    assert fitted(SourceOnly, open_digits(), options={"steps": 9}, ckpt_path=file).global_step == 9


def test_stochastic_weight_averaging_has_its_effect_or_is_refused():
    data, options = open_digits(), {"options": {"steps": 30}, "limit_train_batches": 10}
    with pytest.raises(InputError, match="stops after 3 epochs"):
        fitted(Dance, data, StochasticWeightAveraging(0.01), **options)
    last = Recorder(lambda module, batch: module.head.weight.detach().clone())
    model = fitted(Dance, data, StochasticWeightAveraging(0.01, 1), last, max_epochs=3, **options)
    assert not torch.allclose(model.head.weight, last.notes[-1])


def test_a_subclass_may_save_hyperparameters_of_its_own(tmp_path):
    class Scaled(SourceOnly):
        def __init__(self, *args, scale=1.0, **kwargs):
            super().__init__(*args, **kwargs)
            self.save_hyperparameters()

    fitted(Scaled, open_digits(), saving := ModelCheckpoint(tmp_path), options={"scale": 3.0})
    loaded = Scaled.load_from_checkpoint(saving.best_model_path, weights_only=True)
    assert (loaded.hparams.scale, loaded.hparams.backbone) == (3.0, "small-cnn")


def test_h_score_takes_predictions():
    data = open_digits()
    found = predictions(fitted(Dance, data, options={"steps": 60}), data)
    expected = data.score(found)["h_score"]
    assert data.score(found.final_labels)["h_score"] == expected > 0
    assert 100 * HScore()(found, torch.tensor(data._spec.key.labels)) == pytest.approx(expected)
