import subprocess
import sys
import time

import numpy as np
import pytest
from shiftbench.benchmark.sweep import receipt

from shiftbench.benchmark.plan.options import Options
from tests.commands import COMMAND
from tests.toys import picture


def call(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=200)


@pytest.fixture
def crowded(tmp_path):
    """A researcher's folder, with modules that are named as ours are."""
    (tmp_path / "methods").mkdir()
    for file in ("methods/__init__.py", "benchmark.py", "datamodules.py", "random.py"):
        (tmp_path / file).write_text("raise SystemExit('The wrong module was imported.')")
    return tmp_path


def test_the_command_works_among_a_users_own_modules(crowded):
    (crowded / "methods/mine.py").write_text(
        "from methods.source_only import SourceOnly\nclass MyMethod(SourceOnly): pass"
    )
    options = "--method", "methods/mine.py:MyMethod", "--steps", "5", "--jobs", "1"
    done = call(COMMAND, "bench", "--setting", "oda", *options, cwd=crowded)
    assert done.returncode == 0, done.stderr
    assert "my-method" in done.stdout
    assert (crowded / "runs/results.csv").exists()


def test_python_names_a_package_that_hides_ours(tmp_path):
    (tmp_path / "methods.py").touch()
    done = call(sys.executable, "-c", "from benchmark import bench; bench()", cwd=tmp_path)
    assert "methods.py hides" in done.stderr


def test_a_bad_argument_gives_one_message_and_status_2(tmp_path):
    done = call(COMMAND, "bench", "--seeds", "one", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: --seeds 'one'")
    assert len(done.stderr.splitlines()) == 1


def test_help_does_not_import_torch(tmp_path):
    done = call(sys.executable, "-X", "importtime", COMMAND, "bench", "--help", cwd=tmp_path)
    assert "--setting" in done.stdout
    assert "typer" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.system
def test_a_finished_sweep_is_answered_without_torch_until_something_changes(tmp_path):
    paths = [f"{d}/{c}/{i}.png" for d in "ab" for c in "xy" for i in range(4)]
    features = np.random.default_rng(0).random((16, 3))
    np.savez(tmp_path / "f.npz", features=features, paths=paths, backbone="b")

    def sweep():
        options = "--setting", "closed", "--features", "f.npz", "--method", "lsvm", "--debug"
        done = call(sys.executable, "-X", "importtime", COMMAND, "bench", *options, cwd=tmp_path)
        return done.stdout, " torch\n" in done.stderr

    board, planned = sweep()
    assert "lsvm" in board
    assert planned
    assert sweep() == (board, False)
    next(tmp_path.glob("runs/*/*/*/record.json")).unlink()
    assert sweep()[1]
    np.savez(tmp_path / "f.npz", features=-features, paths=paths, backbone="b")
    assert sweep()[1]
    assert not sweep()[1]


@pytest.mark.parametrize("changed", ["image", "code", "dataset", "options", None])
def test_what_voids_a_receipt(tmp_path, monkeypatch, changed):
    image, code = picture(tmp_path / "set/a/b/c.png", 0), tmp_path / "methods" / "m.py"
    code.parent.mkdir()
    code.touch()
    (tmp_path / "data").mkdir()
    monkeypatch.setattr(receipt, "ROOT", tmp_path)
    monkeypatch.setattr(receipt, "IMPORTED", time.time_ns() + 10**9)
    options = {"data": tmp_path / "data", "out": tmp_path / "runs"}
    first = receipt.Receipt(Options.parse(**options))
    first.planned([tmp_path / "set"])
    first.write([], "")
    time.sleep(0.02)  # A tick of the file system.
    for name, file in ("image", image), ("code", code), ("dataset", tmp_path / "data/visda"):
        if name == changed:
            file.write_bytes(b"other")
    seeds = "1" if changed == "options" else "0"
    assert receipt.Receipt(Options.parse(**options, seeds=seeds)).replay() == (changed is None)
