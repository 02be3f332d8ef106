"""What every registered method must do, on each track that it can run on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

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


@pytest.fixture(scope="module")
def pixel_features(digits, tmp_path_factory):
    """A feature file of digits' centred pixels, from which even a low learning rate soon learns."""
    paths = [path for domain in digits.domains.values() for path in domain.paths]
    pixels = np.array([np.ravel(Image.open(digits.origin / path)) for path in paths], float)
    features = (pixels - pixels.mean(0)) / pixels.std(0).mean()
    file = tmp_path_factory.mktemp("features") / "pixels.npz"
    np.savez(file, features=features, paths=paths, backbone="pixels")
    return file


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
@pytest.mark.system
def test_every_method_runs_in_each_setting_unless_it_says_why_not(method):
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 3}
    ran = {
        record.run.board.setting for record, _ in run_here(setting="all", method=method, **options)
    }
    designed = set(registered()[method].designed_for)
    one_way = {"closed", "partial", "open", "universal"}
    assert ran >= (designed if designed == {"open-domain"} else designed | one_way)


@pytest.mark.parametrize("method", registered())
def test_every_method_learns(method, pixel_features):
    """In its own setting, it must be right twice as often as the best constant answer is."""
    method_class = registered()[method]
    options = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 200}
    if method_class.requirements.class_graph:  # Its graph network gets under a tenth of the steps.
        options |= {"steps": 300, "set": {f"{method}.hidden": 2048}}
    setting = method_class.designed_for[0]
    [(record, _)] = run_here(setting=setting, method=method, features=pixel_features, **options)
    images = record.counts.images
    chance = max(images) / sum(images)
    assert sum(record.counts.closest) / sum(images) > max(2 * chance, 0.25)
