"""A run that is cut short goes on from its checkpoint, and ends as if nothing had happened."""

import random

import numpy as np
import pandas as pd
import pytest
import torch

from shiftbench.benchmark import bench
from shiftbench.benchmark.launch.cache_jobs import missing_shards
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.run.checkpoints import Journal
from shiftbench.datamodules.loading.inputs import Inputs
from shiftbench.methods import GradientMethod
from shiftbench.methods.base.fast_loop import Loop
from shiftbench.methods.deep.source_free import SourceFree
from shiftbench.methods.deep.source_only import SourceOnly
from shiftbench.methods.registry import registered

GRADIENT = [name for name, m in registered().items() if issubclass(m, GradientMethod)]
OPTIONS = {"pairs": "printed:handwritten", "track": "finetune"}
LONGER = {
    "pada": {"set": "pada.interval=4"},
    "uniot": {"set": ["uniot.delay=1", "uniot.queue=200"]},
    "glc": {"steps": 10_000, "set": ["glc.epochs=2", "glc.source_epochs=1", "glc.batch_size=400"]},
    "lead": {
        "steps": 10_000,
        "set": ["lead.epochs=2", "lead.source_epochs=1", "lead.batch_size=400"],
    },
}


class Cut(Exception):
    pass


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(Inputs, "steps_per_chunk", 3)
    monkeypatch.setattr(SourceFree, "count_classes", lambda self, unit, multiples: 10)


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps taken, and cuts the run short before the step `cut`."""
    counter, step = {"taken": 0, "cut": None}, Loop._step

    def counted(loop):
        if counter["taken"] == counter["cut"]:
            raise Cut
        counter["taken"] += 1
        return step(loop)

    monkeypatch.setattr(Loop, "_step", counted)
    return counter


def assert_resumes(job, steps, folder):
    def fit(name):
        journal = Journal(folder / name, interval=0, keep=False)
        method, predictions, _ = job.fit(lambda share: None, journal)
        state = {name: value.clone() for name, value in method.state_dict().items()}
        return state, predictions.columns(), journal.curve

    *whole, curve = fit("whole")
    total = steps["taken"]
    steps.update(taken=0, cut=total * 2 // 3)
    with pytest.raises(Cut):
        fit("cut")
    steps.update(taken=0, cut=None)
    *resumed, resumed_curve = fit("cut")
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert resumed_curve == curve
    assert 0 < steps["taken"] <= total - total * 2 // 3 + 2


def planned(**options):
    [job] = plan(Options.parse(**OPTIONS | {"steps": 10} | options), print)
    for shard in missing_shards([job]):
        shard(None)
    return job


@pytest.mark.parametrize("method", GRADIENT)
def test_a_resumed_finetuning_run_equals_an_uninterrupted_one(method, steps, tmp_path):
    setting = registered()[method].designed_for[0]
    job = planned(method=method, setting=setting, **LONGER.get(method, {}))
    assert_resumes(job, steps, tmp_path)


def test_a_frozen_run_resumes_in_the_second_of_its_two_fits(steps, tmp_path):
    assert_resumes(planned(method="dance", setting="weak", track="frozen"), steps, tmp_path)


def test_a_methods_own_state_is_resumed_without_its_help(steps, tmp_path, monkeypatch):
    plain = SourceOnly.losses

    def losses(self, batch):
        if not hasattr(self, "history"):
            self.history, self.rng = {"ramp": [np.float32(0)]}, np.random.default_rng(0)
        noise = random.random() + np.random.rand() + self.rng.random()  # noqa: NPY002
        self.history["ramp"].append(self.history["ramp"][-1] + 1)
        return {"source": plain(self, batch)["source"] * noise / self.history["ramp"][-1]}

    monkeypatch.setattr(SourceOnly, "losses", losses)
    assert_resumes(planned(method="source-only"), steps, tmp_path)


@pytest.mark.parametrize("keep", [False, True])
def test_a_checkpoint_goes_once_the_record_is_written(steps, tmp_path, capsys, keep):
    options = OPTIONS | {"method": "dance", "steps": 10, "out": tmp_path, "debug": True}
    steps["cut"] = 7
    with pytest.raises(Cut):
        bench(**options, checkpoint_every=0)
    bench(**options, dry_run=True)
    assert "to resume" in capsys.readouterr().out
    steps.update(taken=0, cut=None)
    bench(**options, keep_checkpoints=keep)
    assert steps["taken"] == 4
    assert len(list(tmp_path.rglob("*.pt"))) == keep
    assert not list(tmp_path.glob("unfinished/*"))
    curve = pd.read_csv(next(tmp_path.rglob("losses.csv")))
    assert curve.step.tolist() == [3, 6, 9, 10]
    assert {"loss/source", "loss/clustering", "loss/separation"} < set(curve)


def test_a_damaged_checkpoint_costs_only_time(steps, tmp_path):
    (tmp_path / "checkpoint-1.pt").write_bytes(b"PK")
    planned(method="dance").fit(lambda share: None, Journal(tmp_path, 300, False))
    assert steps["taken"] == 10
