"""The wheel and the sdist are whole, and work beside a user's packages of the same names."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.system

PROJECT = Path(__file__).parents[1]
PACKAGES = ("benchmark", "datamodules", "methods")
EXAMPLE = """
import sys

import benchmark, datamodules, methods
import pytorch_lightning as pl
import shiftbench
from shiftbench.datamodules import OpenSet
from shiftbench.methods import Dance

data = OpenSet("digits", source="handwritten", target="printed")
model = Dance.from_datamodule(data, margin=0.5, steps=20)
trainer = pl.Trainer()
trainer.fit(model, data)
[scores] = trainer.test(model, data)
assert trainer.global_step == 20
assert {"h_score", "os_star", "unk"} <= scores.keys()

table = shiftbench.bench(dataset="digits", pairs="handwritten:printed", method="dance", steps=20)
assert len(table) == 1
assert [p.OWNER for p in (benchmark, datamodules, methods)] == 3 * ["user"]
for name, module in sys.modules.items():
    if name.partition(".")[0] == "shiftbench":
        assert module.__file__.startswith(sys.argv[1]), module
"""
METHOD = """
import benchmark, datamodules, methods
import shiftbench
from shiftbench.methods import SourceOnly


class Mine(SourceOnly):
    def build(self):
        super().build()
        self.details["shiftbench"] = shiftbench.__file__
        self.details["owners"] = " ".join(p.OWNER for p in (benchmark, datamodules, methods))
"""


def run(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


def build(project, kind, out):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", out, project)
    [file] = out.iterdir()
    return file


def contents(wheel):
    with ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def wheel_from_sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build(PROJECT, "sdist", folder / "sdist")) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    [project] = (folder / "unpacked").iterdir()
    return build(project, "wheel", folder / "wheel")


def test_both_wheels_hold_the_source_and_its_data_and_nothing_else(wheel_from_sdist, tmp_path):
    files = contents(build(PROJECT, "wheel", tmp_path))
    assert files == contents(wheel_from_sdist)
    expected = {"__init__.py", "__init__.pyi", "py.typed", "sources.py"} | {
        file.relative_to(PROJECT).as_posix()
        for folder in (*PACKAGES, "leaderboards")
        for file in (PROJECT / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert {"methods/index.json", "datamodules/wordnet/wordnet.tsv.xz"} <= expected
    packaged = {name for name in files if ".dist-info/" not in name}
    assert packaged == {f"shiftbench/{name}" for name in expected}


def test_it_runs_beside_a_users_packages_of_the_same_names(wheel_from_sdist, tmp_path):
    installed, folder = tmp_path / "installed", tmp_path / "project"
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target"
    run(*pip, installed, wheel_from_sdist)
    for package in PACKAGES:
        (folder / package).mkdir(parents=True)
        (folder / package / "__init__.py").write_text('OWNER = "user"')
    (folder / "mine.py").write_text(METHOD)
    (folder / "example.py").write_text(EXAMPLE)
    place = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(installed)}}

    sweep = "bench --dataset digits --pairs handwritten:printed --steps 20 --jobs 1 --method"
    run(installed / "bin/shiftbench", *sweep.split(), "mine.py:Mine,lsvm", **place)
    assert len(list(folder.glob("runs/*/*/*/record.json"))) == 2
    [record] = folder.glob("runs/*/mine/*/record.json")
    details = json.loads(record.read_text())["details"]
    assert details["shiftbench"] == str(installed / "shiftbench/__init__.py")
    assert details["owners"] == "user user user"
    run(sys.executable, "example.py", installed, **place)
