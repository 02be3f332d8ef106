"""Datasets and settings, from the user's side."""

import shutil

import numpy as np
import pandas as pd
import pytest

from shiftbench.benchmark import InputError, bench
from shiftbench.benchmark.commands import data as data_commands
from shiftbench.benchmark.commands.listing import show_list
from shiftbench.datamodules import limits
from shiftbench.datamodules.datasets import locating
from shiftbench.datamodules.loading import storage
from tests.toys import picture, run_here

BRIEF = {"method": "source-only", "steps": 100, "debug": True}


@pytest.fixture
def own(tmp_path):
    for i in range(48):
        shade = [255, 255 * 256, 255 * 65536, 128 * 257][i % 4] ^ (i // 4)
        picture(tmp_path / "my pets" / "ab"[i // 24] / f"class {i % 4}" / f"{i}.png", shade)
    return tmp_path / "my pets"


def test_source_only_runs_in_all_six_settings_on_digits(tmp_path):
    results = bench("all", dataset="digits", **BRIEF, out=tmp_path)
    assert results.groupby("setting").size().to_dict() == dict.fromkeys(
        ["closed", "partial", "open", "universal", "open-domain"], 2
    ) | {"weak": 1}
    named = results[results.setting == "open-domain"]
    assert (named.known_accuracy > 50).all()
    assert (named.unknown_accuracy < 5).all()
    images = pd.read_csv(next(tmp_path.glob("weak*/*/*/predictions.csv")))
    assert set(images.path.str.split("/").str[0]) == {"handwritten", "printed"}


def test_source_only_runs_in_five_settings_on_office31(real, tmp_path, capsys):
    results = bench("all", features=real("features/office31-resnet50.npz"), **BRIEF, out=tmp_path)
    assert results.groupby("setting").size().to_dict() == dict.fromkeys(
        ["closed", "partial", "open", "universal"], 6
    ) | {"weak": 3}
    assert "Skipping open-domain on office31" in capsys.readouterr().err


def test_animals_od_is_an_open_domain_task(real, tmp_path):
    results = bench("uodr", dataset=real("animals_od"), backbone="small-cnn", **BRIEF, out=tmp_path)
    assert results[["source", "target"]].to_numpy().tolist() == [["thumbnail", "photo"]]
    assert "14/0/6" in next(tmp_path.glob("*/board.md")).read_text()


def test_a_folder_of_ones_own_runs_with_a_split_by_counts(own, tmp_path):
    options = BRIEF | {"dataset": own, "backbone": "small-cnn", "out": tmp_path / "runs"}
    with pytest.raises(InputError, match=r"no open split\. --split takes class counts"):
        bench("open", **options)
    results = bench("open", split="3/0/1", **options)
    assert set(zip(results.dataset, results.split, strict=True)) == {
        ("my pets", "alphabetical-3-0-1")
    }
    assert (results.os_star == 100).all()


def test_features_serve_a_dataset_of_ones_own(own, tmp_path):
    paths = [file.relative_to(own).as_posix() for file in own.rglob("*.png")]
    features = np.eye(4)[[int(path.split("/")[1][-1]) for path in paths]]
    np.savez(tmp_path / "f.npz", features=features, paths=paths, backbone="../mine")
    for dataset, name in ((own, "my pets"), (None, "f")):
        results = bench("cda", dataset=dataset, features=tmp_path / "f.npz", **BRIEF, out=tmp_path)
        assert (set(results.dataset), set(results.accuracy)) == ({name}, {100})


def test_an_incomplete_copy_has_its_own_board(digits, tmp_path, monkeypatch, capsys):
    copy = shutil.copytree(digits.origin, tmp_path / "digits")
    (copy / "printed/0/0000.png").unlink()
    monkeypatch.setattr(locating, "digits_folder", lambda: copy)
    assert set(bench(**BRIEF, out=tmp_path / "runs").dataset) == {"digits-incomplete"}
    assert "printed has 1,199 images, not 1,200" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("track", "pixel_cache"), [("frozen", 2**30), ("finetune", 2**30), ("finetune", 0)]
)
def test_streaming_changes_no_prediction(monkeypatch, track, pixel_cache):
    options = {"method": "dance,source-only", "pairs": "printed:handwritten", "steps": 10}
    resident = run_here(track=track, **options)
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(storage, "InMemory", None)
    monkeypatch.setattr(limits, "PIXEL_CACHE_BYTES", pixel_cache)
    for (_, expected), (_, streamed) in zip(
        resident, run_here(track=track, **options), strict=True
    ):
        pd.testing.assert_frame_equal(expected, streamed, check_exact=True)


def test_check_names_unreadable_images_and_duplicates(own, capsys):
    shutil.copy(own / "a/class 0/0.png", own / "a/class 1/copy.png")
    data_commands.check(str(own), None)
    assert "a/class 0/0.png = a/class 1/copy.png (in different classes)" in capsys.readouterr().out
    (own / "a/class 2/2.png").write_bytes(b"")
    (own / "b/class 2/link.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)2/2\.png.*link\.png"):
        data_commands.check(str(own), None)


def test_list_shows_splits_with_their_counts(capsys):
    show_list(None, None)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["open", "ovanet", "25/0/40"] in lines
    assert ["open-domain", "uodtn", "(default)", "1000/0/4000"] in lines
    assert any(line[:1] == ["dance"] for line in lines)


def test_a_folder_with_a_benchmarks_name_is_used_and_nothing_is_fetched(own, tmp_path, monkeypatch):
    own.rename(tmp_path / "office")
    monkeypatch.chdir(tmp_path)
    results = bench("closed", dataset="office", backbone="small-cnn", **BRIEF)
    assert set(results.dataset) == {"own-office"}
