import csv
import shlex
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from shiftbench.benchmark import InputError, bench
from shiftbench.benchmark.commands.cli import app
from shiftbench.benchmark.commands.leaderboard import documents, update
from shiftbench.benchmark.report.latex import as_latex
from shiftbench.benchmark.report.leaderboard import rerun
from shiftbench.benchmark.report.leaderboard.published import problem_of, published
from shiftbench.benchmark.report.leaderboard.sections import sections
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import standings
from shiftbench.benchmark.results.runs_folder import RunsFolder
from shiftbench.datamodules.datasets.catalogue import cards as datasets
from shiftbench.methods.index import built_in
from tests.records import FORMAT_1, record
from tools import manual

NAMES = ["<script>", "a|b_%", "=1+1", "[1]\\input{x}$^~#&--", "猫 é"]
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def test_the_committed_tables_are_what_the_records_give():
    records, faults = committed.read()
    assert records
    assert not faults
    for name, text in documents(sections(records, everything=True)).items():
        same = (committed.FOLDER / name).read_text("utf-8") == text
        assert same, f"{name} is out of date. Run: make leaderboard"


def test_the_generated_docs_are_what_the_code_and_the_records_give():
    for name, page in manual.pages().items():
        same = (manual.DOCS / name).read_text("utf-8") == page
        assert same, f"{name} is out of date. Run: make leaderboard"
    assert "| unexplained |" not in manual.pages()["reproduction.md"]


def test_published_figures_are_for_splits_and_pairs_that_we_have():
    for row in published():
        dataset, setting, split = row.problem
        card = datasets()[dataset]
        assert split in card.splits[setting]
        assert {d for cells in row.cells.values() for p in cells for d in p} <= card.domains.keys()
    assert problem_of("office31", "open", "ovanet") == ("office31", "open", "dance")
    assert problem_of("officehome", "open", "glc") == ("officehome", "open", "ovanet")
    table = pd.read_csv(committed.FOLDER / "leaderboard.csv").query("origin == 'published'")
    assert table["rank"].isna().all()
    assert table.source.notna().all()


@pytest.fixture
def odd(tmp_path):
    """Methods, and a dataset, whose names mean something in some format."""
    cells = [
        record(name, "ab", seed, 50 + seed, dataset=NAMES[1]) for name in NAMES for seed in (0, 1)
    ]
    committed.add(tmp_path, cells)
    update(tmp_path)
    return tmp_path


def test_names_stay_text_in_markdown_and_csv(odd):
    tokens = MarkdownIt().enable("table").parse((odd / "README.md").read_text())
    cells = [[child.content for child in token.children or []] for token in tokens]
    assert all([name] in cells for name in NAMES)
    with (odd / "leaderboard.csv").open() as file:
        names = {line["method"] for line in csv.DictReader(file)}
    assert names == {*NAMES, "'=1+1"} - {"=1+1"}


def compile_latex(file, folder):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", file]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    return folder / "leaderboard.pdf"


@needs_latex
def test_the_committed_latex_compiles(tmp_path):
    assert compile_latex(committed.FOLDER / "leaderboard.tex", tmp_path).stat().st_size


@needs_latex
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_names_stay_text_in_latex(odd):
    pdf = compile_latex(odd / "leaderboard.tex", odd)
    text = subprocess.run(["pdftotext", pdf, "-"], capture_output=True, text=True).stdout
    assert all(
        part in text for part in ["<script>", "a|b", "%", "=1+1", "[1]\\input{x}$", "U+732B"]
    )


def test_latex_has_the_best_ranked_figure_in_bold():
    cells = [("half", "ab", 0, 99), ("low", "ab", 0, 10), ("low", "ba", 0, 45)]
    cells += [("high", "ab", 0, 30), ("high", "ba", 0, 40)]
    text = as_latex(standings(record(*cell) for cell in cells)[0])
    assert r"high & \textbf{30.0} & 40.0 & \textbf{35.0}" in text
    assert r"low & 10.0 & \textbf{45.0} & 27.5" in text
    assert "half & 99.0 & -- & --" in text


def test_a_committed_row_needs_all_the_pairs_of_its_benchmark():
    one = record("m", ("amazon", "dslr"), 0, 50, dataset="office31")
    [section] = sections([one], everything=False)
    assert (section.boards[0].rows[0].rank, section.boards[0].rows[0].means) == (None, {})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FORMAT_1[:200], "damaged"),
        (FORMAT_1.replace(b'"format": 1', b'"format": 99'), "newer"),
        (FORMAT_1.replace(b'"setting": "', b'"setting": "x'), "damaged"),
    ],
    ids=["cut", "newer", "no setting"],
)
def test_a_bad_record_is_named_and_harms_nothing(odd, line, message, capsys):
    [file], page = odd.glob("records/*"), (odd / "index.html").read_text()
    line = line.replace(b"\n", b"")
    file.write_bytes(line + b"\n" + file.read_bytes())
    update(odd)
    said = capsys.readouterr().err
    assert f"{file}, line 1, is" in said
    assert message in said
    assert (odd / "index.html").read_text() == page
    committed.add(odd, [record("new", "ab", 0, 1, dataset=NAMES[1])])
    assert line in file.read_bytes().splitlines()


def test_results_from_other_data_do_not_join_a_board(tmp_path):
    ours = record("m", "ab", 0, 1)
    committed.add(tmp_path, [ours])
    other = ours.model_copy(update={"run": ours.run.model_copy(update={"data": "x", "seed": 1})})
    with pytest.raises(InputError, match="other images, features or weights"):
        committed.add(tmp_path, [other])
    assert committed.read(tmp_path) == ([ours], [])


def test_adding_results_keeps_the_other_cells_until_a_version_is_raised(tmp_path, monkeypatch):
    for method in ("dance", "source-only", "dance"):
        bench(method=method, steps=5, out=tmp_path / method, debug=True)
        update(tmp_path / "boards", tmp_path / method)
    records, _ = committed.read(tmp_path / "boards")
    assert sorted(r.run.method for r in records) == ["dance"] * 2 + ["source-only"] * 2
    assert "| dance |" in (tmp_path / "boards/README.md").read_text()
    raised = built_in() | {"dance": replace(built_in()["dance"], version=99)}
    monkeypatch.setattr(committed, "built_in", lambda: raised)
    update(tmp_path / "boards")
    assert "| dance |" not in (tmp_path / "boards/README.md").read_text()


def test_a_rows_command_gives_the_same_runs(tmp_path):
    options = {"split": "4/2/3", "track": "finetune", "steps": 3, "seeds": "3,5", "debug": True}
    grid = ["dance.margin=0.3", "dance.nesterov=false"]
    bench("opda", method="dance", set=grid, **options, out=tmp_path / "first")
    records = list(RunsFolder(tmp_path / "first").read()[0].values())
    words = shlex.split(rerun.command(records))[1:]
    assert CliRunner().invoke(app, [*words, "--debug", "--out", f"{tmp_path}/again"]).exit_code == 0
    again = RunsFolder(tmp_path / "again").read()[0].values()
    assert [(it.run, it.scores) for it in again] == [(it.run, it.scores) for it in records]
