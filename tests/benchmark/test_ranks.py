"""One run on two processes, through Lightning's DDP."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from shiftbench.benchmark import InputError, bench
from shiftbench.benchmark.launch import slots as device_slots
from shiftbench.benchmark.launch.messages import Done
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.launch.slots import slots
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.results.records import Record
from shiftbench.methods import GradientMethod
from shiftbench.methods.registry import registered
from tests.ranked import FitUntil, Masks, SecondRankDies, Train

GRADIENT = {name: m for name, m in registered().items() if issubclass(m, GradientMethod)}
NAMING = [name for name, method in GRADIENT.items() if method.designed_for == ("open-domain",)]


@pytest.fixture(scope="module")
def pool():
    with Pool(slots(1, 1, [], devices=2)) as pool:
        yield pool


def outcome(pool, job):
    [(_, it)] = pool.run([job], lambda job, share: None)
    return it


def result(pool, job):
    it = outcome(pool, job)
    assert isinstance(it, Done), it.log
    return it.result


@pytest.mark.parametrize("steps_per_call", [1, 5])
def test_dance_on_two_ranks_equals_dance_on_one(pool, steps_per_call):
    job = Train("dance", plain=True, steps_per_call=steps_per_call)
    [(alone, _)] = job(None)
    (first, seen_first), (second, seen_second) = result(pool, job)
    torch.testing.assert_close(first, alone, rtol=1e-4, atol=1e-5)
    np.testing.assert_equal(first, second)
    assert first["bank.seen"].sum() == 12 * 9

    def images(seen, training):
        return sum(count for mode, count in seen if mode == training)

    assert (images(seen_first, True), images(seen_second, True)) == (24 * 5, 24 * 4)
    assert (images(seen_first, False), images(seen_second, False)) == (128 + 45, 128)
    assert len(first["scores"]) == 301


@pytest.mark.parametrize("steps_per_call", [1, 5])
@pytest.mark.parametrize("method", sorted(GRADIENT.keys() - NAMING))
@pytest.mark.system
def test_the_ranks_agree_in_all_weights_banks_and_queues(pool, method, steps_per_call):
    (first, _), (second, _) = result(pool, Train(method, steps_per_call=steps_per_call))
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("method", ["dance", "sta"])
def test_a_run_on_two_ranks_resumes_exactly(pool, method, tmp_path):
    options = Options.parse(method=method, pairs="printed:handwritten", track="finetune", steps=12)
    [spec] = (replace(spec, steps_per_call=2) for spec in plan(options, print))
    whole = result(pool, FitUntil(spec, tmp_path / "whole"))
    result(pool, FitUntil(spec, tmp_path / "cut", share=0.6))
    resumed = result(pool, FitUntil(spec, tmp_path / "cut"))
    for (every_share, expected), (shares, state) in zip(whole, resumed, strict=True):
        assert shares == [share for share in every_share if share > 0.6]
        np.testing.assert_equal(state, expected)


def test_each_rank_has_its_own_dropout(pool):
    (features, after), (same, also_after) = result(pool, Masks())
    assert (features == same).all()
    assert (features[0] != features[1]).any()
    assert after == also_after


def test_a_rank_that_dies_fails_its_run_and_no_other(pool):
    assert "status 3" in outcome(pool, SecondRankDies()).summary
    assert result(pool, Masks())


@pytest.mark.system
def test_methods_that_name_classes_run_on_two_ranks(tmp_path):
    options = {"method": NAMING, "pairs": "printed:handwritten", "steps": 4, "track": "finetune"}
    results = bench("uodr", **options, devices=2, out=tmp_path)
    assert len(results) == len(NAMING)
    assert results.device.str.startswith("2 × ").all()
    for file in tmp_path.glob("*/*/*/record.json"):
        assert sum(Record.parse(file.read_bytes(), file).counts.images) == 1797


@pytest.mark.system
def test_devices_combine_with_jobs_and_solvers_stay_alone(tmp_path):
    options = {"method": "dance,dann,lsvm", "steps": 20}
    alone = bench(**options, debug=True, out=tmp_path / "alone")
    shared = bench(**options, devices=2, jobs=2, out=tmp_path / "shared")
    pd.testing.assert_frame_equal(alone.loc[:, :"oscr"], shared.loc[:, :"oscr"])
    assert shared.device.str.startswith("2 × ").tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("jobs", "devices", "teams"),
    [
        (None, 1, ["4", "6", "GPU-a", "7", "9"]),
        (None, 2, ["4,6", "GPU-a,7"]),
        (3, 4, ["4,6,GPU-a,7"] * 3),
    ],
)
def test_gpus_are_dealt_out_in_teams(jobs, devices, teams):
    dealt = slots(jobs, 99, ["4", "6", "GPU-a", "7", "9"], devices)
    assert [[(s.gpus, s.rank) for s in slot] for slot in dealt] == [
        [(team, rank) for rank in range(devices)] for team in teams
    ]


def test_more_devices_than_visible_gpus_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    monkeypatch.setattr(device_slots, "_gpu_count", lambda visible: 2)
    with pytest.raises(InputError, match="only 2 GPUs"):
        bench(method="dance", devices=4, out=tmp_path)
