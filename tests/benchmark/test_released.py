"""What 0.2.0 wrote still opens and counts. Never regenerate the files in tests/released."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest

from shiftbench import adapt, bench, predict
from shiftbench.benchmark.commands.leaderboard import update
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.report.sweep_tables import write_tables
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import standings
from shiftbench.benchmark.results.runs_folder import RunsFolder

RELEASED = Path(__file__).parents[1] / "released"
DIGITS = {"dataset": "digits", "pairs": "handwritten:printed", "steps": 20}
GLYPHS = {"dataset": "./glyphs", "backbone": "small-cnn", "pairs": "source:target", "steps": 20}
VARIANT = {"source-only.lr": 0.1, "source-only.momentum": 0.5}
"""The options of `rate-sweep`, which calls the first one `rate`."""
ROW = "source-only (lr=0.1,momentum=0.5)"


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    """Work in a copy, where `glyphs` has the images as the dataset that `rate-sweep` is of."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    shutil.copytree("images/source", "glyphs/source")
    for file in Path("images/target").iterdir():
        folder = Path("glyphs/target", file.name.partition("_")[0])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)


def read_runs(folder):
    records, faults = RunsFolder(Path(folder)).read()
    assert not faults
    return records


def assert_same_labels(table, file):
    expected = pd.read_csv(file)
    columns = ["path", "label", "rejected"]
    assert table[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()


@pytest.mark.parametrize("images", ["target", "new"])
@pytest.mark.parametrize("method", ["shift", "lsvm", "source-only"])
def test_a_saved_model_gives_the_same_labels(method, images):
    table = predict(f"{method}.model", f"images/{images}", jobs=1)
    assert_same_labels(table, f"{method}-{images}.csv")


@pytest.mark.parametrize("method", ["shift", "lsvm"])
def test_adapt_gives_the_same_labels_and_may_replace_its_old_files(method):
    options = {"backbone": "small-cnn", "labels": "labels.csv", "save": f"{method}.model"}
    table = f"{method}-target.csv"
    adapt("images/source", "images/target", table, method=method, jobs=1, **options)
    assert_same_labels(pd.read_csv(table), RELEASED / table)


@pytest.mark.parametrize(("sweep", "count"), [("sweep", 2), ("rate-sweep", 1)])
def test_a_record_loses_nothing(sweep, count):
    records = read_runs(sweep)
    assert len(records) == count
    for folder, record in records.items():
        text = (folder / "record.json").read_text().replace('"rate":', '"lr":')
        stored = json.loads(text.replace("momentum=0.5,rate=0.1", "lr=0.1,momentum=0.5"))
        assert stored["format"] == 1
        assert record.model_dump(mode="json", exclude_unset=True) == stored | {"format": 2}


def test_a_runs_folder_gives_the_same_tables():
    tables = [Path("sweep/results.csv"), *Path("sweep").glob("*/board.md")]
    for file in tables:
        file.unlink()
    write_tables(RunsFolder(Path("sweep")), [])
    assert [file.read_text() for file in tables] == [(RELEASED / f).read_text() for f in tables]


@pytest.mark.parametrize("prefix", ["", "rate-"])
def test_a_leaderboards_records_count(prefix):
    records, faults = committed.read(Path(f"{prefix}boards"))
    assert not faults
    assert records == list(read_runs(f"{prefix}sweep").values())


@pytest.mark.parametrize(
    ("sweep", "options"),
    [
        ("sweep", DIGITS | {"method": "shift,source-only"}),
        ("rate-sweep", GLYPHS | {"method": "source-only", "set": VARIANT}),
    ],
    ids=["digits", "glyphs"],
)
def test_a_run_is_planned_as_it_was_but_for_its_code(sweep, options):
    """`compare` and `regress` use a committed record only if its data has the same fingerprint."""
    specs = plan(Options.parse(**options), print)
    for spec, record in zip(specs, read_runs(sweep).values(), strict=True):
        pillow = record.execution.libraries["pillow"]
        if record.run.board.dataset == "digits" and pillow != version("pillow"):
            pytest.skip(f"needs Pillow {pillow}, as another may compress digits' files differently")
        assert spec.run.model_dump(exclude={"code"}) == record.run.model_dump(exclude={"code"})


def test_a_run_gives_the_same_labels():
    bench(**DIGITS, method="shift", debug=True)
    [new], [old] = (Path(out).glob("*/shift/*/predictions.csv") for out in ("runs", "sweep"))
    assert_same_labels(pd.read_csv(new), old)


def test_old_runs_stay_on_the_board_of_a_new_sweep():
    bench(**GLYPHS, method="lsvm", out="rate-sweep", debug=True)
    assert set(pd.read_csv("rate-sweep/results.csv").method) == {"lsvm", "source-only"}
    [board] = Path("rate-sweep").glob("*/board.md")
    assert ROW in board.read_text()


@pytest.mark.parametrize("old", ["rate-boards", "rate-sweep"])
def test_results_with_rate_and_with_lr_make_one_row(old):
    folder = Path("rate-boards")
    if old == "rate-sweep":
        shutil.rmtree(folder)
        update(folder, Path(old), quiet=True)
    bench(**GLYPHS, method="source-only", set=VARIANT, seeds=1, debug=True)
    update(folder, Path("runs"), quiet=True)
    [board] = standings(committed.read(folder)[0])
    assert [(row.name, row.seeds) for row in board.rows] == [(ROW, (2, 2))]


def test_a_run_with_lr_replaces_the_same_run_with_rate():
    update(Path("rate-boards"), Path("rate-sweep"), quiet=True)
    bench(**GLYPHS, method="source-only", set=VARIANT, out="rate-sweep", debug=True)
    [new] = read_runs("rate-sweep").values()
    assert new.execution.steps == 20
    assert len(list(Path("rate-sweep/superseded").iterdir())) == 1
    update(Path("rate-boards"), Path("rate-sweep"), quiet=True)
    assert committed.read(Path("rate-boards")) == ([new], [])
