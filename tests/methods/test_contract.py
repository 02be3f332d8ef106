"""What every registered method must do, on each track that it can run on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shiftbench.datamodules.datasets import locating
from shiftbench.methods import GradientMethod
from shiftbench.methods.deep.source_free import SourceFree
from shiftbench.methods.registry import registered
from tests.toys import run_here

CASES = [
    (name, track)
    for name, method in registered().items()
    for track in ("frozen", "finetune")
    if track == "frozen" or issubclass(method, GradientMethod)
]


@pytest.fixture(autouse=True)
def without_tsne(monkeypatch):
    """It takes seconds on a thousand images. `test_deep.py` runs it on fewer."""
    monkeypatch.setattr(SourceFree, "count_classes", lambda self, unit, multiples: 10)


@pytest.fixture(scope="module")
def relabelled(digits, tmp_path_factory):
    """A copy of digits whose printed images have swapped their folders at random, but not names."""
    copy = shutil.copytree(digits.origin, tmp_path_factory.mktemp("relabelled") / "digits")
    files = sorted(copy.glob("printed/*/*"))
    folders = np.random.default_rng(0).permutation([file.parent.name for file in files])
    for file, folder in zip(files, folders, strict=True):
        file.rename(copy / "printed" / folder / file.name)
    return copy


def run(method, track, seed=0):
    """The record, and predictions by file name. Both splits' targets have every class."""
    setting = "open-domain" if registered()[method].designed_for == ("open-domain",) else "open"
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 12, "seeds": seed}
    [(record, frame)] = run_here(setting=setting, method=method, track=track, **options)
    names = frame.pop("path").map(lambda path: Path(path).name)
    return record, frame.set_index(names).sort_index()


@pytest.mark.parametrize(("method", "track"), CASES)
def test_the_seed_decides_the_predictions_and_the_targets_labels_do_not(
    method, track, relabelled, monkeypatch
):
    honest, before = run(method, track)
    if issubclass(registered()[method], GradientMethod):
        assert not before.equals(run(method, track, seed=1)[1])
    monkeypatch.setattr(locating, "digits_folder", lambda: relabelled)
    permuted, after = run(method, track)
    pd.testing.assert_frame_equal(before, after, check_exact=True)
    assert honest.run.data != permuted.run.data


@pytest.mark.parametrize("method", registered())
def test_every_method_runs_in_each_setting_unless_it_says_why_not(method):
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 3}
    ran = {
        record.run.board.setting for record, _ in run_here(setting="all", method=method, **options)
    }
    designed = set(registered()[method].designed_for)
    one_way = {"closed", "partial", "open", "universal"}
    assert ran >= (designed if designed == {"open-domain"} else designed | one_way)


@pytest.mark.parametrize("method", registered())
def test_every_method_learns(method):
    """In its own setting, it must be right far more often than chance."""
    setting = registered()[method].designed_for[0]
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 200}
    if issubclass(registered()[method], SourceFree):  # Its 200 would be one epoch.
        options["steps"] = 1000
    if method == "etn":  # Its learning rate is a tenth of the others'.
        options["steps"] = 800
    [(record, _)] = run_here(setting=setting, method=method, **options)
    assert sum(record.counts.closest) > 0.25 * sum(record.counts.images)
