"""What 0.2.0 wrote still opens and counts. Never regenerate the files in tests/released."""

import json
import shutil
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
SWEEP = {"setting": "open", "dataset": "digits", "pairs": "handwritten:printed", "steps": 20}
VARIANT = {"source-only.lr": 0.1, "source-only.momentum": 0.5}
"""The options of `rate-sweep`, which calls the first one `rate`."""
ROW = "source-only (lr=0.1,momentum=0.5)"


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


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


def test_a_run_is_planned_as_it_was_but_for_its_code():
    options = SWEEP | {"method": "shift,source-only"}
    specs = plan(Options.parse(**options), print) + plan(
        Options.parse(**options | {"method": "source-only"}, set=VARIANT), print
    )
    records = [*read_runs("sweep").values(), *read_runs("rate-sweep").values()]
    planned = [spec.run.model_dump(exclude={"code"}) for spec in specs]
    assert planned == [record.run.model_dump(exclude={"code"}) for record in records]


def test_old_runs_stay_on_the_board_of_a_new_sweep_and_predictions_are_the_same():
    bench(**SWEEP, method="shift", out="rate-sweep", debug=True)
    [board] = standings(read_runs("rate-sweep").values())
    assert {row.name for row in board.rows} == {"shift", ROW}
    [new], [old] = (Path(out).glob("*/shift/*/predictions.csv") for out in ("rate-sweep", "sweep"))
    assert_same_labels(pd.read_csv(new), old)


@pytest.mark.parametrize("old", ["rate-boards", "rate-sweep"])
def test_results_with_rate_and_with_lr_make_one_row(old):
    folder = Path("rate-boards")
    if old == "rate-sweep":
        shutil.rmtree(folder)
        update(folder, Path(old), quiet=True)
    bench(**SWEEP, method="source-only", set=VARIANT, seeds=1, debug=True)
    update(folder, Path("runs"), quiet=True)
    [board] = standings(committed.read(folder)[0])
    assert [(row.name, row.seeds) for row in board.rows] == [(ROW, (2, 2))]


def test_a_run_with_lr_replaces_the_same_run_with_rate():
    update(Path("rate-boards"), Path("rate-sweep"), quiet=True)
    bench(**SWEEP, method="source-only", set=VARIANT, out="rate-sweep", debug=True)
    [new] = read_runs("rate-sweep").values()
    assert new.execution.steps == 20
    assert len(list(Path("rate-sweep/superseded").iterdir())) == 1
    update(Path("rate-boards"), Path("rate-sweep"), quiet=True)
    assert committed.read(Path("rate-boards")) == ([new], [])
