import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from huggingface_hub import constants as hub
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from shiftbench import InputError, adapt, predict
from shiftbench.benchmark.commands import labelling
from shiftbench.benchmark.launch.local import Local
from shiftbench.benchmark.results.saved_model import Saved
from shiftbench.benchmark.run.adaptation import task_of, variant_of
from shiftbench.methods import UNLABELLED, Recipe, San
from tests.browsing import opened

FORMAT_1 = Path(__file__).with_name("model-format-1.safetensors")
"""Saved from `few` by the first release that could. Never regenerate it."""
RELEASED = Path(__file__).parents[1] / "released"
TINY = "test_resnet.r160_in1k"
CLASSES = {"0": "zéro <script>", "1": "=1+1", "4": "四|_%"}
QUICK = {"backbone": "small-cnn", "jobs": 1}


def copy(digits, to, classes, rows, flat=False):
    """Some handwritten digits of each class. Returns each file's digit."""
    truth = {}
    for digit, name in classes.items():
        for i, file in enumerate(sorted(digits.origin.glob(f"handwritten/{digit}/*"))[rows]):
            path = f"ünï {file.stem}.png" if flat else f"{name}/{file.name}"
            path = f"more/deeper/{path}" if flat and i % 2 else path
            (to / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, to / path)
            truth[path] = name
    return pd.Series(truth)


@pytest.fixture
def truth(digits, tmp_path, monkeypatch):
    """The target lacks one of the source's classes, and has two of its own."""
    monkeypatch.chdir(tmp_path)
    copy(digits, tmp_path / "source", CLASSES, slice(30))
    present = {"0": CLASSES["0"], "1": CLASSES["1"], "3": "unknown", "5": "unknown"}
    return copy(digits, tmp_path / "target", present, slice(30, 70), flat=True)


@pytest.fixture
def few(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two = {digit: CLASSES[digit] for digit in "04"}
    copy(digits, tmp_path / "source", two, slice(5))
    return copy(digits, tmp_path / "target", two, slice(5, 10), flat=True)


def right(table, truth):
    return (table.label == table.path.map(truth)).mean()


def stamps(*folders):
    return {f: f.stat().st_mtime_ns for d in folders for f in [Path(d), *Path(d).rglob("*")]}


def stored_header(model):
    with safe_open(model, "np") as stored:
        return json.loads(stored.metadata()["shiftbench"])


def save_altered(model, changes, without=None):
    """Save a copy as `model`, with changes to its header and without one tensor."""
    tensors = {name: tensor for name, tensor in load_file(model).items() if name != without}
    save_file(tensors, "model", {"shiftbench": json.dumps(stored_header(model) | changes)})


def test_a_table_and_a_report(truth, tmp_path):
    before = stamps("source", "target")
    table = adapt("source", "target", "out/labels.csv", **QUICK)
    assert stamps("source", "target") == before
    assert list(table) == ["path", "label", "confidence", "unknown_score", "rejected"]
    assert sorted(table.path) == sorted(truth.index)
    assert right(table, truth) > 0.85
    assert set(pd.read_csv("out/labels.csv").label) >= {CLASSES["0"], "'=1+1", "unknown"}
    with opened(tmp_path / "out/labels.html") as page:
        assert CLASSES["4"] in page.locator("#absent").inner_text()
        assert CLASSES["0"] in page.locator("#classes").inner_text()
        assert page.locator("#groups img").count() == table.rejected.sum()
        assert page.locator("#groups h3").count() in (2, 3)
        assert page.locator("#classes img").count() == (~table.rejected).sum()
        assert page.locator("#doubtful img").count() == 30
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_two_classes_of_five_images_and_a_model_of_the_first_format(few):
    table = adapt("source", "target", "labels.csv", **QUICK)
    assert right(table, few) == 1
    assert right(predict(FORMAT_1, "target"), few) == 1


def test_rejection_can_be_turned_off(truth):
    table = adapt("source", "target", reject="never", save="model", **QUICK)
    assert not table.rejected.any()
    assert set(predict("model", "target").label) <= set(CLASSES.values())


@pytest.mark.parametrize("method", ["shift", "daod", "source-only"])
def test_predict_agrees_with_adapt_and_labels_new_images(truth, digits, tmp_path, method):
    path = truth[truth == "unknown"].index[0]
    Path("some.csv").write_text(f"path,label\n{path},{CLASSES['4']}\n")
    table = adapt("source", "target", method=method, labels="some.csv", save="model", **QUICK)
    assert table.set_index("path").label[path] == CLASSES["4"]
    shutil.rmtree("source")
    pd.testing.assert_frame_equal(predict("model", "target"), table, atol=1e-4)
    fresh = copy(digits, tmp_path / "new", {"0": CLASSES["0"]}, slice(100, 110), flat=True)
    assert right(predict("model", "new", "new.csv"), fresh) >= 0.9


def test_labels_as_people_save_them(truth):
    paths = list(truth[truth == "unknown"].index[:4])
    Path("clean.csv").write_text("path,label\n" + "".join(f"{p},unknown\n" for p in paths))
    paths = [unicodedata.normalize("NFD", f"C:\\target\\{p}".replace("/", "\\")) for p in paths]
    lines = ["\ufeffMy labels;", "Label;Path", *(f'Unknown ;"{p}"' for p in paths), ";", ";x.png"]
    Path("saved.csv").write_text("\r\n".join(lines))
    clean, saved = (
        adapt("source", "target", labels=f, **QUICK) for f in ("clean.csv", "saved.csv")
    )
    pd.testing.assert_frame_equal(clean, saved)
    assert not clean.equals(adapt("source", "target", **QUICK))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "target/labels.csv"}, "only read"),
        ({"save": "source/model"}, "only read"),
        ({"out": "mine.csv"}, "not shiftbench's"),
        ({"out": "labels.html"}, "two purposes"),
        ({"out": "."}, "is a folder"),
        ({"labels": "mine.csv"}, "line 2: 'x.png' names none"),
        ({"target": "."}, "overlap"),
        ({"target": "nowhere"}, "no folder"),
        ({"source": "target", "target": "source"}, "has no class"),
        ({"method": "zgcn"}, "naming new classes"),
        ({"set": "shift.rounds=1,2"}, "one value"),
        ({"reject": "always"}, "Choose from: auto, never"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(few, options, message):
    Path("mine.csv").write_text("path,label\nx.png,unknown\n")
    before = stamps(".")
    with pytest.raises(InputError, match=message):
        adapt(**{"source": "source", "target": "target"} | QUICK | options)
    assert stamps(".") == before


def test_a_class_called_unknown_and_a_broken_image(few):
    Path("target/cut.jpg").write_bytes(b"\xff\xd8")
    with pytest.raises(InputError, match=r"cut\.jpg"):
        adapt("source", "target", **QUICK)
    Path("source", CLASSES["0"]).rename("source/Unknown")
    with pytest.raises(InputError, match="could not be told from the label of a rejected image"):
        adapt("source", "target", **QUICK)


@pytest.mark.parametrize(
    ("changes", "without", "message"),
    [
        ({"format": 3}, None, "newer"),
        ({"method": "evil.py:Method"}, None, "no method"),
        ({"weights": "sha256:0"}, None, "needs the --weights"),
        ({}, "axes", "damaged"),
    ],
)
def test_a_model_that_cannot_be_used_is_named(few, changes, without, message):
    save_altered(FORMAT_1, changes, without)
    with pytest.raises(InputError, match=message):
        predict("model", "target")
    Path("model").write_bytes(b"\x80\x04cos\nsystem\n.")
    with pytest.raises(InputError, match="not a model"):
        predict("model", "target")


@pytest.fixture
def published(few, tmp_path, monkeypatch):
    """The tiny backbone's file in an offline hub cache. `copy` has its weights, and `other` not."""
    for seed, name in enumerate(["copy", "other"]):
        torch.manual_seed(seed)
        weights = timm.create_model(TINY).state_dict()
        save_file({key: value.numpy() for key, value in weights.items()}, f"{name}.safetensors")
    repository, commit = tmp_path / f"hub/models--timm--{TINY}", 40 * "0"
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)

    def in_this_process(options, console):
        return Local(options.model_copy(update={"debug": True}), console)

    monkeypatch.setattr(labelling, "Local", in_this_process)  # A worker would ask the real hub.
    return shutil.copy("copy.safetensors", repository / f"snapshots/{commit}/model.safetensors")


@pytest.mark.parametrize("changes", [{}, {"format": 1, "checksum": None}], ids=["2", "1"])
def test_a_model_of_a_tags_weights_takes_a_copy_of_them_and_no_others(published, changes):
    table = adapt("source", "target", backbone=TINY, save="made")
    save_altered("made", changes)
    for weights in (None, "copy.safetensors"):
        pd.testing.assert_frame_equal(predict("model", "target", weights=weights), table, atol=1e-4)
    with pytest.raises(InputError, match="these differ"):
        predict("model", "target", weights="other.safetensors")


def test_a_tag_whose_published_weights_have_changed_is_refused(published):
    adapt("source", "target", backbone=TINY, save="model")
    shutil.copy("other.safetensors", published)
    with pytest.raises(InputError, match="these differ"):
        predict("model", "target")


def test_a_model_of_a_files_weights_takes_a_copy_of_them_and_no_others(published):
    table = adapt("source", "target", backbone=TINY, weights="other.safetensors", save="model")
    moved = Path("other.safetensors").rename("moved.safetensors")
    pd.testing.assert_frame_equal(predict("model", "target", weights=moved), table, atol=1e-4)
    for weights in (None, "copy.safetensors"):
        with pytest.raises(InputError, match="needs the --weights"):
            predict("model", "target", weights=weights)


def test_a_model_has_its_methods_version_and_predict_says_if_that_has_changed(
    few, monkeypatch, capsys
):
    monkeypatch.setattr(San, "frozen_recipe", Recipe(steps=5, batch_size=4))
    adapt("source", "target", method="san", save="made", **QUICK)
    assert stored_header("made")["method_version"] == San.version > 1
    predict("made", "target")
    assert "version" not in capsys.readouterr().err
    save_altered("made", {"method_version": 1})
    assert len(predict("model", "target")) == len(few)
    said = " ".join(capsys.readouterr().err.split())
    assert f"made with version 1 of san, and is fitted again with version {San.version}" in said


def test_a_model_that_stores_what_it_learnt_does_not_depend_on_the_version(few, capsys):
    table = adapt("source", "target", save="made", **QUICK)
    save_altered("made", {"method_version": 0})
    pd.testing.assert_frame_equal(predict("model", "target"), table, atol=1e-4)
    assert "version" not in capsys.readouterr().err


def test_a_model_of_the_first_format_has_rate_read_as_lr():
    model = RELEASED / "source-only.model"
    assert stored_header(model)["options"] == {"source-only.rate": ["0.1"]}
    header = Saved.read(model).header
    task = task_of(header.classes, np.arange(3), np.full(3, UNLABELLED))
    assert variant_of(header, task, 512).changed == {"lr": 0.1}
