import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from shiftbench.benchmark import InputError, bench
from shiftbench.benchmark.commands.study import study
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.studies.probe import probe


def run(name, out, **options):
    """The lines of a study's CSV and its Markdown, once its plot is known to be there."""
    study(
        name, Options.parse(steps=30, pairs="handwritten:printed", out=out, debug=True, **options)
    )
    [table] = out.glob(f"studies/{name}/*.md")
    assert Image.open(table.with_suffix(".png")).getextrema()[0] != (255, 255)
    return pd.read_csv(table.with_suffix(".csv")), table.read_text()


def test_the_ablation_of_dance_trains_an_adapter(tmp_path):
    lines, _ = run("ablation", tmp_path)
    assert set(lines.row) == {
        "dance",
        "dance without clustering",
        "dance without separation",
        "dance without clustering or separation",
    }
    assert pd.read_csv(tmp_path / "results.csv").variant.str.contains("adapter=True").all()


def test_the_ablation_of_uodtn(tmp_path):
    lines, _ = run("ablation", tmp_path, setting="uodr")
    assert list(lines.row.unique()) == ["zgcn", "lb", "lb+sgmd", "lb+sgmd+gcn"]


def test_openness_ends_at_the_whole_split(tmp_path):
    lines, _ = run("openness", tmp_path, method="dance")
    assert lines.column.tolist() == [1, 2, 3]
    whole = bench(method="dance", steps=30, pairs="handwritten:printed", out=tmp_path, debug=True)
    assert lines.value.iloc[-1] == whole.h_score[0] != lines.value.iloc[0]


def test_openness_keeps_a_splits_few_source_images(tmp_path):
    file = tmp_path / "few.toml"
    file.write_text('shared = ["0", "1"]\ntarget_private = ["2"]\nsource_images.handwritten = 3')
    lines, _ = run("openness", tmp_path, method="osnn", split=str(file))
    same = bench(method="osnn", split=str(file), pairs="handwritten:printed", out=tmp_path)
    assert lines.value.iloc[0] == same.h_score[0]


def test_the_ablation_of_shift_drops_one_part_at_a_time(tmp_path):
    lines, _ = run("ablation", tmp_path, method="shift")
    assert lines.row.nunique() == 7
    assert lines.query("column == 'H-score'").value.nunique() >= 6


def test_the_universal_comparison_shows_gains(tmp_path):
    lines, table = run("universal", tmp_path, method="osbp")
    values = lines.pivot_table("value", "row", "column")
    assert set(values) == {"closed", "partial", "open", "universal"}
    gain = values.open["osbp"] - values.open["source-only"]
    assert f"{values.open['osbp']:.1f} ({gain:+.1f})" in table


def test_the_probe_compares_features_before_and_after(tmp_path):
    lines, _ = run("unknown-probe", tmp_path, method="source-only,dann")
    means = lines[lines.column == "Mean"].groupby("row").value.mean()
    assert means["source-only"] == means["before adaptation"] != means["dann"]
    assert means["before adaptation"] > 50


def test_the_probe_is_not_scored_on_its_own_training_images():
    classes = np.arange(40) % 20
    assert probe(torch.eye(20)[classes], classes, 0) == 100
    assert probe(torch.eye(40), classes, 0) <= 10


@pytest.mark.parametrize("name", ["openness", "unknown-probe", "closeness"])
def test_a_study_that_makes_no_sense_is_refused(tmp_path, name):
    with pytest.raises(InputError):
        study(name, Options.parse(setting="closed", out=tmp_path))
