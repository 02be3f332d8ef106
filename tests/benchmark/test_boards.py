import csv
import io

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from shiftbench.benchmark import InputError
from shiftbench.benchmark.report.tables import as_markdown, show
from shiftbench.benchmark.results.boards import standings
from shiftbench.benchmark.results.records import Record
from shiftbench.benchmark.results.text import file_name, write_csv
from tests.records import FORMAT_1, record


def test_the_deviation_is_that_of_each_seeds_mean():
    cells = [
        ("ab", 0, 60),
        ("ba", 0, 80),
        ("ab", 1, 70),
        ("ba", 1, 90),
        ("ab", 2, 50),
        ("ba", 2, 70),
    ]
    [table] = standings(record("m", *cell) for cell in cells)
    assert str(table.rows[0].means["h_score"]) == "70.0 ± 10.0"
    assert str(table.rows[0].cells["a", "b"]) == "60.0 ± 10.0"


def test_a_row_that_lacks_a_pair_has_no_mean_and_no_rank():
    cells = [("half", "ab", 0, 99), ("low", "ab", 0, 10), ("low", "ba", 0, 20)]
    cells += [("high", "ab", 0, 30), ("high", "ba", 0, 40), ("high", "ba", 1, 60)]
    [table] = standings(record(*cell) for cell in cells)
    assert [(row.name, row.rank) for row in table.rows] == [("high", 1), ("low", 2), ("half", None)]
    assert not table.rows[2].means
    assert (str(table.rows[0].means["h_score"]), table.rows[0].seeds) == ("40.0", (1, 2))


@pytest.mark.parametrize("field", ["dataset", "split", "track", "backbone", "budget"])
def test_boards_are_never_mixed(field):
    assert len(standings([record("m", "ab", 0, 1), record("m", "ab", 1, 2, **{field: "x"})])) == 2


@pytest.mark.parametrize("name", ["<script>", "a|b_%", "[red]*x*[/red]", "_a_ `b` :smile:"])
def test_a_name_stays_text(name):
    [table] = standings([record(name, "ab", 0, 50)])
    tokens = MarkdownIt().enable("table").parse(as_markdown(table))
    cells = [[child.content for child in token.children or []] for token in tokens]
    assert [name] in cells
    screen = io.StringIO()
    show(table, Console(file=screen))
    assert name in screen.getvalue()


def test_a_narrow_terminal_loses_no_figure():
    pairs = ["ab", "ac", "ba", "bc", "ca", "cb"]
    cells = [
        record("m", p, seed, 10 * i + 2 * seed) for i, p in enumerate(pairs) for seed in (0, 1)
    ]
    screen = io.StringIO()
    show(standings(cells)[0], Console(file=screen, force_terminal=True, width=80))
    assert all(f"{10 * i + 1}.0 ± 1.4" in screen.getvalue() for i in range(6))


def test_a_spreadsheet_runs_no_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"name": ["=1+1", 'a,"b"'], "value": [-1.5, 2]}))
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows[1:] == [["'=1+1", "-1.5"], ['a,"b"', "2.0"]]


def test_a_name_cannot_leave_its_folder():
    names = [
        file_name(*parts) for parts in [("..",), ("../x",), ("a+b",), ("a", "b"), ("x" * 999,)]
    ]
    assert len(set(names)) == 5
    assert all("/" not in name and name[0] != "." and len(name) < 255 for name in names)


def test_a_record_of_the_first_format_opens_whole():
    parsed = Record.parse(FORMAT_1, "fixture")
    upgraded = FORMAT_1.decode().replace('"format": 1', '"format": 2').replace('"rate"', '"lr"')
    assert parsed.model_dump_json(indent=1, exclude_unset=True) == upgraded.strip()


@pytest.mark.parametrize(
    ("text", "message"),
    [(FORMAT_1.replace(b'"format": 1', b'"format": 99'), "newer"), (FORMAT_1[:200], "damaged")],
    ids=["newer", "damaged"],
)
def test_a_record_that_cannot_be_read_is_named(text, message):
    with pytest.raises(InputError, match=f"somewhere is .*{message}"):
        Record.parse(text, "somewhere")


def test_closed_visda_is_ranked_by_the_class_mean():
    boards = standings(record("m", "ab", 0, 1, setting="closed", dataset=d) for d in ("a", "visda"))
    assert [board.metrics[0] for board in boards] == ["accuracy", "class_accuracy"]
