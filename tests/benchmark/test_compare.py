import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from shiftbench.benchmark import InputError, RunsFailed, bench, compare
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Figure, standings
from shiftbench.benchmark.results.difference import Difference, t_interval
from shiftbench.benchmark.results.runs_folder import RunsFolder
from tests.records import record

EXAMPLE = f"{Path(__file__).parents[2]}/examples/entropy_min.py:EntropyMin"
BRIEF = {"steps": 20, "debug": True}


@pytest.mark.parametrize("counts", [(2, 2), (3, 3), (10, 10), (3, 7)])
def test_intervals_equal_scipys(counts):
    rng = np.random.default_rng(0)
    a, b = rng.normal(80, 1, counts[0]), rng.normal(79, 3, counts[1])

    def half(test):
        low, high = test.confidence_interval()
        return pytest.approx((high - low) / 2)

    assert Figure.of(list(a)).interval == half(stats.ttest_1samp(a, 0))
    assert t_interval(a.tolist(), b.tolist(), False) == half(stats.ttest_ind(a, b, equal_var=False))
    if len(a) == len(b):
        assert t_interval(a.tolist(), b.tolist(), True) == half(stats.ttest_rel(a, b))


def difference(ours, theirs, their_seeds=None, **board):
    """From [seeds, pairs] scores."""
    pairs = ["ab", "ba", "ac", "ca", "bc", "cb"]
    rows = []
    for name, scores, seeds in ("x", ours, None), ("y", theirs, their_seeds):
        cells = [
            record(name, pair, seed, value, **(board if name == "y" else {}))
            for seed, its in zip(seeds or range(len(scores)), scores, strict=True)
            for pair, value in zip(pairs, its, strict=False)
        ]
        rows += standings(cells)[0].rows
    return Difference.between(*rows, "h_score")


@pytest.mark.parametrize("their_seeds", [None, (3, 4, 5)], ids=["paired", "other seeds"])
def test_a_method_is_seldom_told_from_itself_and_often_from_a_better_one(their_seeds):
    rng = np.random.default_rng(0)

    def draw():  # Seed deviations span this range in UniOOD's runs.
        return 70 + np.arange(6) + rng.normal(size=(3, 6)) * np.geomspace(0.1, 6.5, 6)

    same = [difference(draw(), draw(), their_seeds).verdict for _ in range(300)]
    better = [difference(draw() + 8, draw(), their_seeds).verdict for _ in range(50)]
    assert same.count("not distinguishable") >= 0.9 * 300
    assert better.count("better") >= 0.9 * 50


def test_wins_ties_losses_and_the_edge_cases_of_a_verdict():
    it = difference([[60, 50.05, 40, 70]] * 3, [[50, 50, 50, 50]] * 3)
    assert (it.wins, it.ties, it.losses, it.interval, it.verdict) == (2, 1, 1, 0, "better")
    assert difference([[40]] * 2, [[50]] * 2).verdict == "worse"
    assert difference([[90]], [[50]]).verdict == "not distinguishable"


@pytest.mark.parametrize("field", ["split", "track", "backbone", "budget"])
def test_rows_of_two_boards_are_refused(field):
    with pytest.raises(InputError, match=f"the {field} other"):
        difference([[1]], [[1]], **{field: "other"})


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A committed board of two methods and three seeds."""
    bench(method="source-only,lsvm", seeds="4,5,6", out=tmp_path / "earlier", **BRIEF)
    monkeypatch.setattr(committed, "FOLDER", tmp_path / "boards")
    committed.add(committed.FOLDER, RunsFolder(tmp_path / "earlier").read()[0].values())


def ran(out):
    return pd.read_csv(out / "results.csv").groupby("method").seed.unique().map(list).to_dict()


def test_the_example_gets_the_boards_seeds_a_verdict_and_a_table(board, tmp_path, capsys):
    [it] = compare(EXAMPLE, method="source-only,lsvm,osnn", out=tmp_path, **BRIEF)
    assert ran(tmp_path) == {"entropy-min": [4, 5, 6], "osnn": [4, 5, 6]}
    assert len(it.standings.rows) == 4
    assert it.against is next(row for row in it.standings.rows if row is not it.row)
    assert capsys.readouterr().out.strip().splitlines()[-1].startswith(f"Verdict: {it.verdict}")
    assert "entropy-min & " in next(tmp_path.glob("compare/*/entropy-min.tex")).read_text()
    assert len(Path(EXAMPLE.partition(":")[0]).read_text().splitlines()) < 30


def test_another_budget_takes_nothing_from_the_board(board, tmp_path):
    [it] = compare(EXAMPLE, "lsvm", method="source-only", steps=10, out=tmp_path, debug=True)
    assert ran(tmp_path) == {name: [0, 1, 2] for name in ("entropy-min", "lsvm", "source-only")}
    assert it.against.name == "lsvm"


def test_other_images_take_nothing_from_the_board(board, digits, tmp_path):
    copy = shutil.copytree(digits.origin, tmp_path / "digits")
    shutil.copy(next(copy.glob("printed/1/*")), next(copy.glob("printed/0/*")))
    compare(EXAMPLE, dataset=copy, out=tmp_path, **BRIEF)
    assert set(ran(tmp_path)) == {"entropy-min", "lsvm", "source-only"}


def test_a_failure_stops_the_verdict_only_if_it_is_one_of_the_two(board, tmp_path):
    options = {"method": "source-only,ddc", "set": "ddc.lr=1e30", "steps": 20, "out": tmp_path}
    assert compare(EXAMPLE, **options)[0].against.name == "source-only"
    with pytest.raises(RunsFailed, match="not finite"):
        compare(EXAMPLE, "ddc", **options)


def test_a_variant_against_its_defaults(board, tmp_path):
    options = {"set": "source-only.lr=0.0001", "method": "lsvm", "out": tmp_path}
    [it] = compare("source-only", "source-only", **options, **BRIEF)
    assert (it.row.name, it.against.name) == ("source-only (lr=0.0001)", "source-only")


def test_saved_runs_count_only_on_their_own_board(board, tmp_path):
    [saved] = tmp_path.glob("earlier/*/source-only")
    options = {"method": "lsvm", "seeds": "0,1,2", "out": tmp_path, "debug": True}
    [it] = compare("source-only", saved, steps=20, **options)
    assert (it.against.name, it.verdict) == ("source-only (saved)", "not distinguishable")
    with pytest.raises(InputError, match="the budget 20-step, not 30-step"):
        compare("source-only", saved, steps=30, **options)


@pytest.fixture
def theirs(board, tmp_path):
    """Our own source-only predictions, as if other code had made them."""
    frames = [
        pd.read_csv(file, dtype={"label": str}).assign(source=source, seed=seed[4:])
        for file in tmp_path.glob("earlier/*/source-only/*/predictions.csv")
        for source, _, seed in [file.parent.name.split("+")]
    ]
    return pd.concat(frames, ignore_index=True)


def compare_file(frame, tmp_path, **options):
    frame.to_csv(tmp_path / "theirs.csv", index=False)
    options = {"method": "lsvm", "out": tmp_path} | BRIEF | options
    return compare(tmp_path / "theirs.csv", "source-only", **options)[0]


@pytest.mark.parametrize("columns", [slice(None), ["seed", "label", "path"]], ids=["all", "few"])
def test_external_predictions_are_scored_as_ours_are(theirs, tmp_path, columns):
    theirs["path"] = "C:\\data\\digits\\" + theirs.path.str.replace("/", "\\")
    it = compare_file(theirs.loc[:, columns], tmp_path)
    assert it.row.name == "theirs (external)"
    assert it.row.by_metric == it.against.by_metric
    assert (it.verdict, it.difference.ties) == ("not distinguishable", 2)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda f: f[1:], {}, "lacks 1 images"),
        (lambda f: f, {"setting": "partial"}, "none of the images that the partial split"),
        (lambda f: f.drop(columns="seed"), {}, "predicted before"),
        (lambda f: f.replace({"label": {"0": "9"}}), {}, "neither unknown nor"),
        (lambda f: f.assign(unknown_score="nan"), {}, "must be a number"),
        (lambda f: f.drop(columns="label"), {}, "header must name the columns path and label"),
    ],
)
def test_external_predictions_must_fit_the_split(theirs, tmp_path, spoil, options, message):
    with pytest.raises(InputError, match=message):
        compare_file(spoil(theirs), tmp_path, **options)
