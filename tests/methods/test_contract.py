"""What every registered method must do, on each track that it can run on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datamodules.datasets import locating
from methods import GradientMethod
from methods.core.registry import registered
from tests.toys import run_here

CASES = [
    (name, track)
    for name, method in registered().items()
    for track in ("frozen", "finetune")
    if track == "frozen" or issubclass(method, GradientMethod)
]


@pytest.fixture(scope="module")
def relabelled(digits, tmp_path_factory):
    """A copy of digits whose printed images have swapped their folders at random, but not names."""
    copy = shutil.copytree(digits.origin, tmp_path_factory.mktemp("relabelled") / "digits")
    files = sorted(copy.glob("printed/*/*"))
    folders = np.random.default_rng(0).permutation([file.parent.name for file in files])
    for file, folder in zip(files, folders, strict=True):
        file.rename(copy / "printed" / folder / file.name)
    return copy


def run(method, track, seeds=0):
    """Records, and predictions by file name. The open split's target has every class."""
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 60, "seeds": seeds}
    for record, frame in run_here(setting="open", method=method, track=track, **options):
        names = frame.pop("path").map(lambda path: Path(path).name)
        yield record, frame.set_index(names).sort_index()


@pytest.mark.parametrize(("method", "track"), CASES)
def test_permuting_the_targets_labels_changes_no_prediction(method, track, relabelled, monkeypatch):
    [(honest, before)] = run(method, track)
    monkeypatch.setattr(locating, "digits_folder", lambda: relabelled)
    [(permuted, after)] = run(method, track)
    pd.testing.assert_frame_equal(before, after, check_exact=True)
    assert honest.scores.oscr > 2 * permuted.scores.oscr  # The labels did matter to the scorer.


@pytest.mark.parametrize(("method", "track"), CASES)
def test_the_same_seed_gives_the_same_predictions(method, track):
    (_, first), (_, other) = run(method, track, seeds="0,1")
    [(_, again)] = run(method, track)
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    if issubclass(registered()[method], GradientMethod):
        assert not first.equals(other)


@pytest.mark.parametrize("method", registered())
def test_every_method_runs_wherever_it_does_not_refuse(method):
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 100}
    records = [record for record, _ in run_here(setting="all", method=method, **options)]
    assert len(records) >= 5
    for record in records:
        assert sum(record.counts.closest) > 0.25 * sum(record.counts.images), record.run
