import shutil
import subprocess
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shiftbench.benchmark.commands.regress import Gate, regress
from shiftbench.benchmark.errors import Regressed
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Figure
from shiftbench.datamodules.settings import SETTINGS
from shiftbench.methods.deep import dance
from shiftbench.methods.nn import entropy
from tests.records import BASE

ROOT = Path(__file__).parents[2]
MINE = """
[[cells]]
dataset = "digits"
method = "mine.py:EntropyMin"
pairs = "handwritten:printed"
steps = 30

[[cells]]
dataset = "visda"
optional = true
"""


def gate(folder, accept=False):
    return regress(folder / "regress.toml", accept, Options.parse(out=folder / "out", jobs=2))


@pytest.mark.parametrize(
    ("accepted", "now", "passes"),
    [
        ([80, 80, 80], 79.1, True),
        ([80, 80, 80], 78.9, False),
        ([78, 80, 82], 75.2, True),  # 3 · 2 · √(2/3) = 4.9
        ([78, 80, 82], 75.0, False),
        ([80, 80, 80], 99, True),
        ([80, 80, 80], float("nan"), False),
    ],
)
def test_the_tolerance_follows_the_seed_spread(accepted, now, passes):
    assert (Gate(BASE.run, Figure.of(accepted), Figure(now)).fault is None) == passes


@pytest.mark.system
def test_users_guard_their_own_method(tmp_path):
    source = (ROOT / "examples/entropy_min.py").read_text()
    (tmp_path / "mine.py").write_text(source)
    (tmp_path / "regress.toml").write_text(MINE)
    with pytest.raises(Regressed, match="no accepted figure"):
        gate(tmp_path)
    gate(tmp_path, accept=True)
    [records] = tmp_path.glob("records/*")
    accepted = records.read_bytes()
    assert [it.fault for it in gate(tmp_path)] == [None]
    assert "Skipped, as visda" in (tmp_path / "out/summary.md").read_text()

    for edit, fault in ('"source": -', "fell by"), ('"source": float("nan") * ', "no result"):
        (tmp_path / "mine.py").write_text(source.replace('"source": ', edit))
        with pytest.raises(Regressed, match=f"entropy-min, digits open .*printed: {fault}"):
            gate(tmp_path, accept=fault == "no result")
        [failure] = ElementTree.parse(tmp_path / "out/junit.xml").findall("*/testcase/failure")
        assert fault in failure.get("message")
        assert f"FAILED: {fault}" in (tmp_path / "out/summary.md").read_text()
    assert records.read_bytes() == accepted


@pytest.mark.system
@pytest.mark.parametrize(
    ("module", "name", "factor"),
    [
        (dance, "entropy_separation", 0),
        (dance, "entropy_separation", -1),
        (entropy, "entropy_threshold", 0.5),
    ],
    ids=["no separation", "its sign flipped", "the threshold halved"],
)
def test_a_broken_dance_trips_a_committed_cell(tmp_path, monkeypatch, module, name, factor):
    (tmp_path / "records").symlink_to(committed.FOLDER / "records")
    cell = 'dataset = "digits"\nsetting = "open"\nmethod = "dance"\npairs = "handwritten:printed"'
    (tmp_path / "regress.toml").write_text(f"[[cells]]\n{cell}")
    sound = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: factor * sound(*arguments))
    with pytest.raises(Regressed, match="dance, digits open frozen handwritten→printed: fell by"):
        regress(tmp_path / "regress.toml", False, Options.parse(out=tmp_path, debug=True))


def test_the_cells_that_need_no_data_cover_both_tracks_and_every_setting():
    cells = tomllib.loads((committed.FOLDER / "regress.toml").read_text())["cells"]
    always = [Options.parse(**it) for it in cells if not it.get("optional")]
    assert {setting for it in always for setting in it.setting} == SETTINGS.keys()
    assert {it.track for it in always} == {"frozen", "finetune"}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    [workflow] = ROOT.glob(".github/workflows/*.yml")
    done = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
