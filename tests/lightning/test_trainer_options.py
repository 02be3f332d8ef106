"""Each of Lightning's options and callbacks has its usual effect on DANCE."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LearningRateMonitor,
    ModelCheckpoint,
    WeightAveraging,
)
from pytorch_lightning.loggers import CSVLogger

from shiftbench import InputError, bench
from shiftbench.datamodules import OpenSet, Predictions
from shiftbench.methods import Dance, SourceOnly
from tests.trainers import Recorder, assert_equal, fitted, open_digits, predictions


@pytest.fixture(scope="module")
def data():
    return open_digits()


def weights(module, batch=None):
    return module.head.weight.detach().clone()


def test_a_default_trainer_gives_the_predictions_of_bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = OpenSet("digits", source="handwritten", target="printed", seed=3)
    model = Dance.from_datamodule(data, margin=0.4, steps=300)
    torch.rand(5)  # What is drawn in between must not matter.
    fitting = pl.Trainer()
    fitting.fit(model, data)
    [scores] = fitting.test(model, data)
    assert (fitting.global_step, fitting.current_epoch) == (300, 2)

    options = {"pairs": "handwritten:printed", "seeds": 3, "steps": 300, "set": "dance.margin=0.4"}
    [row] = bench("open", method="dance", eager=True, debug=True, **options).to_dict("records")
    assert {"h_score", "os_star", "unk"} < scores.keys()
    assert scores == pytest.approx({name: row[name] for name in scores}, abs=1e-4)
    written = pd.read_csv(next(tmp_path.glob("runs/*/dance*/*/predictions.csv")), index_col="path")
    ours = Predictions.join(fitting.predict(model, data))
    in_order = written.loc[list(data._spec.key.paths)]
    assert_equal(torch.tensor(in_order.unknown_score.to_numpy()).float(), ours.unknown_score)
    assert in_order.rejected.tolist() == ours.rejected.tolist()
    assert len(list(tmp_path.glob("lightning_logs/*/checkpoints/epoch=1-step=300.ckpt"))) == 1


def test_forward_gives_the_logits(data):
    model = fitted(Dance, data).eval()
    logits = torch.cat([model(x) for x in data.test_dataloader()])
    assert logits.shape == (1200, 7)
    assert_equal(logits.argmax(1), predictions(model, data).labels)


def test_max_steps(data):
    model = fitted(Dance, data, options={"steps": None}, max_steps=50)
    assert (model.global_step, model.recipe.steps) == (50, 5000)


@pytest.mark.parametrize("track", ["frozen", "finetune"])
@pytest.mark.parametrize("limit", [{}, {"limit_train_batches": 6}, {"accumulate_grad_batches": 2}])
def test_model_checkpoint_ckpt_path_and_load_from_checkpoint(track, limit, tmp_path):
    data = open_digits(track=track)
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=4, save_top_k=-1)
    whole = fitted(Dance, data, saving, options={"margin": 0.3}, **limit)
    assert {file.stem for file in tmp_path.iterdir()} == {f"step={n}" for n in range(4, 21, 4)}

    for step in (8, 12, 20):
        seen = Recorder(lambda module, batch: int(batch.step))
        file = tmp_path / f"step={step}.ckpt"
        resumed = fitted(Dance, data, seen, options={"margin": 0.3}, ckpt_path=file, **limit)
        assert sorted(set(seen.notes)) == list(range(step, 20))
        assert_equal(resumed.state_dict(), whole.state_dict())

    loaded = Dance.load_from_checkpoint(tmp_path / "step=20.ckpt", weights_only=True)
    assert (loaded.config, loaded.recipe) == (whole.config, whole.recipe)
    assert loaded.task.classes == data.task.classes
    assert_equal(predictions(loaded, data).columns(), predictions(whole, data).columns())


def test_a_checkpoint_at_an_epochs_end_resumes_and_a_trainer_can_go_on(data, tmp_path):
    options = {"options": {"steps": 30}, "limit_train_batches": 10}
    whole = fitted(Dance, data, **options)
    first = fitted(Dance, data, saving := ModelCheckpoint(tmp_path), max_epochs=1, **options)
    resumed = fitted(Dance, data, ckpt_path=saving.best_model_path, **options)
    assert_equal(resumed.state_dict(), whole.state_dict())

    first.trainer.fit_loop.max_epochs = 5
    first.trainer.fit(first, data)
    assert first.global_step == 30


def test_csv_logger_and_learning_rate_monitor(tmp_path):
    logger, monitor = CSVLogger(tmp_path), LearningRateMonitor("step")
    data = open_digits(track="finetune")
    model = fitted(Dance, data, monitor, options={"lr": 0.02}, logger=logger, log_every_n_steps=5)
    table = pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv").groupby("step").first()
    assert table.index.tolist() == [4, 9, 14, 19]
    terms = table[["loss/source", "loss/clustering", "loss/separation"]].sum(axis=1)
    assert table.loss.tolist() == pytest.approx(terms.tolist(), abs=1e-5)
    expected = [0.02 * (1 + 10 * step / 20) ** -0.75 for step in table.index]
    rates = sorted((table[column].tolist() for column in table if "lr-SGD" in column), reverse=True)
    assert rates == [pytest.approx(expected), pytest.approx([0.1 * lr for lr in expected])]
    assert (model.hparams.margin, model.hparams.lr) == (0.5, 0.02)
    assert "margin: 0.5" in (tmp_path / "lightning_logs/version_0/hparams.yaml").read_text()


def test_weight_averaging(data):
    each = Recorder(weights)
    last = fitted(Dance, data, each, options={"steps": 200})
    averaged = fitted(Dance, data, WeightAveraging(), options={"steps": 200})
    torch.testing.assert_close(weights(averaged), torch.stack(each.notes).mean(0))
    assert not torch.allclose(weights(averaged), weights(last), atol=1e-3)

    x = next(iter(data.test_dataloader()))
    cosines = F.normalize(x) @ F.normalize(weights(averaged)).T
    torch.testing.assert_close(averaged.eval()(x), cosines / 0.05, atol=1e-4, rtol=1e-4)
    scores = [data.score(predictions(model, data))["h_score"] for model in (averaged, last)]
    assert scores[0] > scores[1] - 10 > 40


def test_early_stopping_on_a_loss(data):
    stopping = EarlyStopping("loss/source", min_delta=10, patience=1)
    model = fitted(Dance, data, stopping, options={"steps": None})
    assert (model.global_step, stopping.stopped_epoch) == (500, 1)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_gradient_clip_val(data, precision):
    def gradient_norm(module, batch):
        return float(module.head.weight.grad.norm())

    free, clipped = Recorder(gradient_norm), Recorder(gradient_norm)
    fitted(Dance, data, free, precision=precision)
    model = fitted(Dance, data, clipped, precision=precision, gradient_clip_val=1e-3)
    assert min(free.notes) > 0.1
    assert clipped.notes == pytest.approx([1e-3] * 20, rel=1e-2)
    assert (weights(model) - weights(Dance.from_datamodule(data))).norm() < 5e-3


def test_accumulate_grad_batches(data):
    seen = Recorder(lambda module, batch: (module.global_step, batch.target_rows, weights(module)))
    model = fitted(Dance, data, seen, options={"steps": 4}, accumulate_grad_batches=3)
    steps, rows, after = zip(*seen.notes, strict=True)
    assert steps == (0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4)
    assert_equal(after[2], after[4])
    assert not torch.equal(after[4], after[5])
    assert model.bank.seen.sum() == len(torch.cat(rows).unique()) == 12 * 32


def test_two_accumulated_batches_equal_one_of_twice_the_size():
    options = {"balanced": False, "steps": 10}
    halves = fitted(
        SourceOnly, open_digits(batch_size=8), options=options, accumulate_grad_batches=2
    )
    whole = fitted(SourceOnly, open_digits(batch_size=16), options=options)
    torch.testing.assert_close(weights(halves), weights(whole))


@pytest.mark.parametrize("track", ["frozen", "finetune"])
@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("bf16-mixed", torch.bfloat16), ("bf16-true", torch.bfloat16), ("64-true", torch.float64)],
)
def test_precision(track, precision, dtype, monkeypatch):
    kinds, linear = set(), F.linear

    def noting(*arguments):
        result = linear(*arguments)
        kinds.add(result.dtype)
        return result

    data = open_digits(track=track)
    monkeypatch.setattr(F, "linear", noting)
    model = fitted(Dance, data, options={"steps": 100}, precision=precision)
    assert kinds == {dtype}
    found = predictions(model, data, precision=precision)
    truth = torch.tensor(data._spec.key.labels)
    assert (found.labels == truth)[truth >= 0].float().mean() > 0.5


def test_fast_dev_run_and_overfit_batches(data):
    assert fitted(Dance, data, fast_dev_run=True).global_step == 1
    seen = Recorder(lambda module, batch: tuple(batch.source_rows.tolist()))
    fitted(Dance, data, seen, overfit_batches=2)
    assert (len(seen.notes), len(set(seen.notes))) == (20, 2)


@pytest.mark.parametrize("option", [{"gradient_clip_val": 1}, {"precision": "bf16-mixed"}])
def test_the_fast_loop_refuses_what_it_would_ignore(data, option):
    with pytest.raises(InputError, match="steps its own optimiser"):
        fitted(Dance, data, options={"steps_per_call": 5}, **option)


def test_the_fast_loop_counts_its_steps_and_keeps_to_max_steps(data):
    counts = Recorder(lambda module, batch: module.global_step)
    fast = fitted(Dance, data, counts, options={"steps_per_call": 5}, max_steps=13)
    assert counts.notes == [5, 10, 13]
    assert_equal(fast.state_dict(), fitted(Dance, data, max_steps=13).state_dict())


DDP_SCRIPT = """
import json, pathlib, pytorch_lightning as pl, torch
from torch.utils.data import DataLoader
from shiftbench.datamodules import Batch, InputError, OpenSet
from shiftbench.methods import Dance, Lsvm, Sta
from tests.trainers import LinearProbe, Recorder, trainer

def ddp(*callbacks, strategy="ddp", **options):
    return trainer(*callbacks, devices=2, strategy=strategy, **options)

torch.set_num_threads(1)
found = {}
data = OpenSet("digits", source="handwritten", target="printed")
dance, fitting = Dance.from_datamodule(data, steps=30, adapter=True), ddp()
encode = dance.encoder.encode
dance.encoder.encode = lambda x: found.setdefault("sizes", []).append(len(x)) or encode(x)
fitting.fit(dance, data)
found["sizes"], found["steps"] = list(found["sizes"]), fitting.global_step
del dance.encoder.encode
[found["scores"]] = fitting.test(dance, data, verbose=False)
found["state"] = {name: value.tolist() for name, value in dance.state_dict().items()}

rows = Recorder(lambda module, batch: batch.source_rows.tolist())
ddp(rows, max_steps=2).fit(LinearProbe(512, 7), data)
found["rows"] = rows.notes

x = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
own = [Batch(x[i], -x[i], torch.tensor(i % 3), target_rows=torch.tensor(i)) for i in range(40)]
mine = Dance(classes=3, in_features=6, target_size=40, steps=5, adapter=True, seed=0)
ddp().fit(mine, DataLoader(own, 4))
found["own"] = mine.bank.seen.sum().item(), mine.bank.vectors.tolist()

for method in (Sta, Lsvm):
    try:
        ddp().fit(method.from_datamodule(data), data)
    except InputError as error:
        found[method.name] = str(error)
staged = ddp(strategy="ddp_find_unused_parameters_true")
staged.fit(Sta.from_datamodule(data, steps=8), data)
found["staged"] = staged.global_step
pathlib.Path(f"{fitting.global_rank}.json").write_text(json.dumps(found))
"""


def test_ddp_on_two_cpu_processes(data, tmp_path, request, monkeypatch):
    (tmp_path / "train.py").write_text(DDP_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True, timeout=200)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))

    alone = fitted(Dance, data, options={"steps": 30, "adapter": True})
    assert first["state"] == second["state"]
    state = {name: torch.tensor(value) for name, value in first["state"].items()}
    torch.testing.assert_close(state, dict(alone.state_dict()), rtol=1e-3, atol=1e-4)
    assert (first["steps"], first["sizes"]) == (30, [16] * 60)  # Each encodes half of a batch.
    assert first["scores"] == second["scores"]
    assert first["scores"] == pytest.approx(data.score(predictions(alone, data)), abs=0.5)

    assert len({tuple(rows) for rows in first["rows"] + second["rows"]}) == 4
    assert first["own"] == second["own"]
    assert first["own"][0] == 40
    assert "ddp_find_unused_parameters_true" in first["sta"]
    assert "several devices" in first["lsvm"]
    assert first["staged"] == 8


def test_an_option_can_be_changed_as_a_checkpoint_is_loaded(data, tmp_path):
    model = fitted(Dance, data, saving := ModelCheckpoint(tmp_path)).eval()
    warmer = Dance.load_from_checkpoint(saving.best_model_path, temperature=0.1).eval()
    x = next(iter(data.test_dataloader()))
    torch.testing.assert_close(warmer(x), model(x) / 2)
