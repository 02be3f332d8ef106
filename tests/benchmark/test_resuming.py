"""A run that is cut short goes on from its checkpoint, and ends as if nothing had happened."""

import io
import math
import random
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback

from shiftbench.benchmark import bench
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.results.curves import write_losses
from shiftbench.benchmark.run.fitting import WorkDirectory, fit, make_trainer
from shiftbench.benchmark.run.loggers import AppendOnlyCSVLogger
from shiftbench.datamodules import OpenSet
from shiftbench.datamodules.loading import loaders
from shiftbench.methods import Dance, GradientMethod, SourceOnly
from shiftbench.methods.deep.source_free import SourceFree
from shiftbench.methods.registry import registered

GRADIENT = [name for name, m in registered().items() if issubclass(m, GradientMethod)]
OPTIONS = {"pairs": "printed:handwritten", "track": "finetune"}
OFTEN = {
    "pada": ["pada.interval=4"],
    "uniot": ["uniot.delay=1", "uniot.queue=200"],
    "glc": ["glc.epochs=2", "glc.source_epochs=1", "glc.batch_size=400"],
    "lead": ["lead.epochs=2", "lead.source_epochs=1", "lead.batch_size=400"],
}
"""With these options, what a method does only now and then happens within a few steps."""


class Cut(Exception):
    pass


class CutBeforePredicting(Callback):
    def on_predict_start(self, trainer, method):
        raise Cut


@dataclass
class Steps:
    taken: list[int] = field(default_factory=list)
    """The `global_step` before each step."""
    cut: int | None = None
    """The run is cut short once it has taken this many."""

    def reset(self, cut=None):
        self.taken, self.cut = [], cut


@pytest.fixture(autouse=True)
def no_tsne(monkeypatch):
    monkeypatch.setattr(SourceFree, "count_classes", lambda self, unit, multiples: 10)


@pytest.fixture
def steps(monkeypatch):
    steps, compute_losses = Steps(), GradientMethod._compute_losses

    def counted(method, batch):
        if len(steps.taken) == steps.cut:
            raise Cut
        steps.taken.append(method.global_step)
        return compute_losses(method, batch)

    monkeypatch.setattr(GradientMethod, "_compute_losses", counted)
    return steps


def planned(steps_per_call=3, **options):
    [spec] = plan(Options.parse(**OPTIONS | {"steps": 10} | options), print)
    return replace(spec, steps_per_call=steps_per_call)


def finish(spec, folder):
    """Return the weights and the predictions, and the text of `losses.csv`."""
    fitted = fit(spec, work=WorkDirectory(folder, checkpoint_every=math.inf))
    write_losses(folder, folder)
    result = fitted.method.state_dict(), vars(fitted.predictions), fitted.steps
    return result, (folder / "losses.csv").read_text()


def assert_resumes(spec, steps, folder):
    """Cut a run after each stage, after its first epoch, within a call, and before it predicts."""
    whole, curve = finish(spec, folder / "whole")
    every_step, calls = steps.taken, pd.read_csv(io.StringIO(curve))
    stages = calls.groupby(["target", "stage"], sort=False).step
    ends = stages.diff().fillna(calls.step).astype(int).cumsum().tolist()
    assert ends[-1] == len(every_step)
    cuts = {*stages.max().cumsum().tolist()[:-1], ends[-1] * 2 // 3 + 1}
    epoch = math.ceil(loaders.STEPS_PER_EPOCH / spec.steps_per_call)
    cuts |= set(ends[:-1][epoch - 1 : epoch])

    work, saved = WorkDirectory(folder / "cut", checkpoint_every=0), 0
    for cut in sorted(cuts):
        steps.reset(cut - saved)
        with pytest.raises(Cut):
            fit(spec, work=work)
        assert steps.taken == every_step[saved:cut]
        saved = max(end for end in [0, *ends] if end <= cut)
    if len(spec.task.scored) == 1:
        steps.reset()
        with pytest.raises(Cut):
            fit(spec, work=work, callbacks=[CutBeforePredicting()])
        assert steps.taken == every_step[saved:]
        saved = len(every_step)
    steps.reset()
    resumed, resumed_curve = finish(spec, work.folder)
    assert steps.taken == every_step[saved:]
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert resumed_curve == curve


@pytest.mark.parametrize("steps_per_call", [1, 3])
@pytest.mark.parametrize("method", GRADIENT)
@pytest.mark.system
def test_a_resumed_finetuning_run_equals_an_uninterrupted_one(
    method, steps_per_call, steps, tmp_path, monkeypatch
):
    monkeypatch.setattr(loaders, "STEPS_PER_EPOCH", 3)
    setting = registered()[method].designed_for[0]
    spec = planned(steps_per_call, method=method, setting=setting, set=OFTEN.get(method))
    assert_resumes(spec, steps, tmp_path)


@pytest.mark.parametrize("steps_per_call", [1, 100, 250])
def test_a_run_resumes_at_the_end_of_a_whole_epoch(steps_per_call, steps, tmp_path):
    spec = planned(steps_per_call, method="dance", track="frozen", steps=260)
    assert_resumes(spec, steps, tmp_path)


@pytest.mark.parametrize("steps_per_call", [1, 3])
def test_a_frozen_run_resumes_in_the_second_of_its_two_fits(steps_per_call, steps, tmp_path):
    spec = planned(steps_per_call, method="dance", setting="weak", track="frozen")
    assert_resumes(spec, steps, tmp_path)


def test_a_finished_first_fit_is_not_repeated_however_short_it_was(steps, tmp_path):
    spec = planned(method="dance", setting="weak", track="frozen")
    _, curve = finish(spec, tmp_path / "whole")
    steps.reset(cut=17)
    with pytest.raises(Cut):
        finish(spec, tmp_path / "cut")
    steps.reset()
    assert finish(spec, tmp_path / "cut")[1] == curve
    assert len(steps.taken) == 10


@pytest.mark.parametrize("steps_per_call", [1, 3])
def test_a_methods_own_state_is_resumed_without_its_help(
    steps_per_call, steps, tmp_path, monkeypatch
):
    plain = SourceOnly.losses

    def losses(self, batch):
        if not hasattr(self, "history"):
            self.history, self.rng = {"ramp": [np.float32(0)]}, np.random.default_rng(0)
        noise = random.random() + np.random.rand() + self.rng.random()  # noqa: NPY002
        self.history["ramp"].append(self.history["ramp"][-1] + 1)
        return {"source": plain(self, batch)["source"] * noise / self.history["ramp"][-1]}

    monkeypatch.setattr(SourceOnly, "losses", losses)
    assert_resumes(planned(steps_per_call, method="source-only"), steps, tmp_path)


@pytest.mark.parametrize("keep", [False, True])
def test_a_checkpoint_goes_once_the_record_is_written(steps, tmp_path, capsys, keep):
    options = OPTIONS | {"method": "dance", "track": "frozen", "steps": 260}
    options |= {"out": tmp_path, "debug": True}
    steps.reset(cut=257)
    with pytest.raises(Cut):
        bench(**options, checkpoint_every=0)
    bench(**options, dry_run=True)
    assert "to resume" in capsys.readouterr().out
    steps.reset()
    bench(**options, keep_checkpoints=keep)
    assert len(steps.taken) == 10
    assert len(list(tmp_path.rglob("*.ckpt"))) == keep
    assert not list(tmp_path.glob("unfinished/*"))
    curve = pd.read_csv(next(tmp_path.rglob("losses.csv")))
    assert curve.step.tolist() == [250, 260]
    assert {"loss/source", "loss/clustering", "loss/separation"} < set(curve)


@pytest.mark.parametrize("track", ["frozen", "finetune"])
def test_a_kept_checkpoint_opens_as_the_method_that_was_scored(track, tmp_path):
    options = OPTIONS | {"method": "dance", "track": track, "set": "dance.margin=0.3"}
    results = bench(**options, steps=30, keep_checkpoints=True, out=tmp_path, debug=True)
    [file] = tmp_path.glob("*/*/*/checkpoint-1.ckpt")
    model = Dance.load_from_checkpoint(file).eval()
    assert model.config.margin == 0.3
    data = OpenSet("digits", source="printed", target="handwritten", track=track)
    predictions = make_trainer().predict(model, data)
    assert data.score(predictions)["auroc"] == results.auroc[0]
    assert data.score(predictions)["h_score"] == results.h_score[0]


def test_a_new_loss_never_makes_the_logger_rewrite_a_file(tmp_path):
    logger = AppendOnlyCSVLogger(tmp_path)
    for step, name in enumerate(["first", "first", "second"]):
        logger.log_metrics({name: 0.5}, step)
        logger.save()
    logs = [file.read_text().split() for file in sorted(tmp_path.rglob("metrics.csv"))]
    assert logs == [["first,step", "0.5,0", "0.5,1"], ["second,step", "0.5,2"]]


def test_a_damaged_checkpoint_costs_only_time(steps, tmp_path, capsys):
    (tmp_path / "checkpoint-1.ckpt").write_bytes(b"PK")
    fit(planned(method="dance"), work=WorkDirectory(tmp_path))
    assert "checkpoint-1.ckpt cannot be read" in capsys.readouterr().out
    assert len(steps.taken) == 10
