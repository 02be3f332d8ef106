import shutil
from pathlib import Path

import pandas as pd
import pytest

from shiftbench.benchmark import InputError, bench
from shiftbench.benchmark.commands.leaderboard import update
from shiftbench.benchmark.launch.run_job import RunJob
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.datamodules.datasets import locating

EXAMPLE = Path(__file__).parents[2] / "examples" / "entropy_min.py"
BRIEF = {"steps": 20, "method": "source-only,dance"}


@pytest.fixture
def computed(monkeypatch):
    """The runs that this process really executes."""
    runs, execute = [], RunJob.__call__

    def spy(job, *args):
        runs.append(job.spec.run)
        return execute(job, *args)

    monkeypatch.setattr(RunJob, "__call__", spy)
    return runs


def test_workers_give_the_scores_of_a_run_in_this_process(tmp_path):
    options = BRIEF | {"setting": "oda,pda", "seeds": [0, 1]}
    here = bench(**options, out=tmp_path / "here", debug=True)
    there = bench(**options, out=tmp_path / "there", jobs=2)
    assert len(here) == 16
    pd.testing.assert_frame_equal(here.loc[:, :"oscr"], there.loc[:, :"oscr"], check_exact=True)


def test_what_a_sweep_writes(tmp_path, capsys):
    results = bench("opda", **BRIEF, pairs="printed:handwritten", out=tmp_path, debug=True)
    printed = capsys.readouterr()
    assert "built-in digits" in printed.err
    assert f"{results.h_score[0]:.1f}" in printed.out

    saved = pd.read_csv(tmp_path / "results.csv")
    promised = "setting dataset split track backbone method variant source target seed accuracy os"
    assert {*promised.split(), "os_star", "unk", "h_score", "auroc", "seconds"} <= set(saved)
    assert saved.h_score.tolist() == results.h_score.tolist()
    [board] = tmp_path.glob("*/board.md")
    assert f"| dance | {results.h_score[0]:.1f} |" in board.read_text()

    [file] = tmp_path.glob("*/dance/*/predictions.csv")
    images = pd.read_csv(file, dtype={"label": str})
    assert list(images) == ["path", "label", "confidence", "unknown_score", "rejected"]
    assert images.rejected.equals(images.label == "unknown")
    truth = images.path.str.split("/").str[1].replace(["7", "8", "9"], "unknown")
    assert 100 * (truth == images.label).mean() == pytest.approx(results.accuracy[0], abs=1e-3)


def test_a_second_call_computes_only_what_is_new(tmp_path, computed):
    first = bench(**BRIEF, out=tmp_path, debug=True)
    pd.testing.assert_frame_equal(first, bench(**BRIEF, out=tmp_path, debug=True))
    assert len(computed) == 4
    variants = bench(**BRIEF, set={"dance.margin": [0.5, 0.3]}, out=tmp_path, debug=True)
    assert [run.config["margin"] for run in computed[4:]] == [0.3, 0.3]
    assert set(variants.variant) == {"", "margin=0.3"}


def test_edited_code_is_run_again_and_never_mixed_with_the_old(tmp_path, computed):
    file, out = tmp_path / "mine.py", tmp_path / "runs"

    def sweep(source, seeds):
        file.write_text(source)
        before = len(computed)
        bench(method=f"{file}:EntropyMin,source-only", steps=5, seeds=seeds, out=out, debug=True)
        seen = pd.read_csv(out / "results.csv").query("method == 'entropy-min'").seed
        return len(computed) - before, set(seen)

    original = EXAMPLE.read_text()
    assert sweep(original, "0,1") == (8, {0, 1})
    assert sweep(original + "# A comment.\n", "0,1") == (0, {0, 1})
    assert sweep(original.replace(".mean()", ".sum()"), "0") == (2, {0})
    assert sweep(original, "0,1") == (0, {0, 1})


def test_an_edit_to_what_a_method_imports_counts(tmp_path, computed):
    (tmp_path / "mine.py").write_text(EXAMPLE.read_text() + "import its_neighbour\n")
    for value in (1, 1, 2):
        (tmp_path / "its_neighbour.py").write_text(f"VALUE = {value}\n")
        bench(method=f"{tmp_path}/mine.py:EntropyMin", steps=2, out=tmp_path / "runs", debug=True)
    assert len(computed) == 4


@pytest.fixture
def own_digits(digits, tmp_path, monkeypatch):
    copy = shutil.copytree(digits.origin, tmp_path / "digits")
    monkeypatch.setattr(locating, "digits_folder", lambda: copy)
    return copy


def test_a_changed_image_is_run_again(tmp_path, own_digits, computed):
    options = {"method": "source-only", "steps": 5, "out": tmp_path / "runs", "debug": True}
    bench(**options)
    shutil.copy(next(own_digits.glob("printed/1/*")), next(own_digits.glob("printed/0/*")))
    bench(**options)
    assert len(computed) == 4


def test_broken_images_are_all_named_before_any_run(tmp_path, own_digits, computed):
    (own_digits / "printed/0/0000.png").write_bytes(b"")
    (own_digits / "handwritten/1/0001.png").write_text("<html>")
    with pytest.raises(InputError, match=r"(?s)1/0001\.png.*0/0000\.png"):
        bench(**BRIEF, out=tmp_path / "runs", debug=True)
    assert not computed


def test_a_damaged_record_is_kept_and_its_run_redone(tmp_path, computed):
    bench(**BRIEF, out=tmp_path, debug=True)
    next(tmp_path.glob("*/dance/*/record.json")).write_text("{")
    assert len(bench(**BRIEF, out=tmp_path, debug=True)) == 4
    assert len(computed) == 5
    assert [file.read_text() for file in tmp_path.glob("superseded/*/record.json")] == ["{"]


def test_the_longest_runs_go_first(tmp_path, computed):
    bench("opda", method="osnn,source-only,uan,dance", steps=20, out=tmp_path, debug=True)
    order = [run.method for run in computed]
    assert order.index("uan") < order.index("dance") < order.index("source-only")


def test_a_dry_run_tells_what_would_be_done_and_does_nothing(tmp_path, computed, capsys):
    bench(method="dance", steps=20, out=tmp_path, debug=True)
    files = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    capsys.readouterr()
    bench(method="dance,zgcn", steps=20, seeds="0,1,2", out=tmp_path, dry_run=True)
    printed = capsys.readouterr()
    assert "Runs: 2 done, 4 to do." in printed.out
    assert all(f"\n{cost}: about " in printed.out for cost in ("Time", "Memory", "Disk"))
    assert "Skipping zgcn" in printed.err
    assert len(computed) == 2
    assert files == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}


@pytest.mark.parametrize(
    ("options", "steps", "budget"),
    [
        ({"setting": "open"}, 5000, "paper"),
        ({"setting": "partial", "budget": "quick"}, 1000, "quick"),
        ({"track": "finetune"}, 10_000, "paper"),
        ({"track": "finetune", "steps": 7}, 7, "7-step"),
    ],
)
def test_budgets(options, steps, budget):
    runs = [spec.run for spec in plan(Options.parse(method="dance", **options), print)]
    assert {(run.config["steps"], run.board.budget) for run in runs} == {(steps, budget)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setting": "ajar"}, "no setting 'ajar'"),
        ({"method": "dancer"}, "Choose from: .*dance"),
        ({"method": "nowhere.py:X"}, "no Python file"),
        ({"method": f"{EXAMPLE}:Other"}, "Choose from: EntropyMin"),
        ({"dataset": "imagenet"}, "no dataset 'imagenet'"),
        ({"pairs": "printed"}, "source:target"),
        ({"pairs": "printed:printed"}, "no pair printed:printed"),
        ({"seeds": "0,x"}, "--seeds 'x'"),
        ({"seeds": -1}, "--seeds -1"),
        ({"split": "mine"}, "takes ascending"),
        ({"steps": 0}, "--steps 0"),
        ({"track": "thawed"}, "'frozen' or 'finetune'"),
        ({"set": "margin=1"}, "method.option=value"),
        ({"set": "dance.margin"}, "method.option=value"),
        ({"set": "dance.marign=1"}, "Choose from: .*margin"),
        ({"set": "dance.temperature=0"}, "greater than 0"),
        ({"set": "dance.separation=nan"}, "finite"),
        ({"features": "f.npz", "track": "finetune"}, "replaces the backbone"),
        ({"data": "nowhere"}, "not a folder"),
        ({"partition": "gpu"}, "needs --launcher slurm"),
        ({"launcher": "slurm", "sbatch": "comment=a\nreboot"}, "--sbatch"),
        ({"launcher": "slurm", "devices": 3, "nodes": 2}, "must divide"),
        ({"devices": 2, "debug": True}, "Drop --devices"),
        ({"colour": "red"}, "--colour"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        bench(**options, out=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_a_users_own_files_are_never_overwritten(tmp_path):
    for name in ("results.csv", "README.md"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not shiftbench's"):
        bench(out=tmp_path)
    with pytest.raises(InputError, match="not a leaderboard page"):
        update(tmp_path, None)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine", "mine"]
