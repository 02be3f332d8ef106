import subprocess
import sys

import numpy as np
import pytest

from tests.commands import COMMAND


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
        "from shiftbench.methods import SourceOnly\nclass MyMethod(SourceOnly): pass"
    )
    options = "--method", "methods/mine.py:MyMethod", "--steps", "5", "--jobs", "1"
    done = call(COMMAND, "bench", "--setting", "oda", *options, cwd=crowded)
    assert done.returncode == 0, done.stderr
    assert "my-method" in done.stdout
    assert (crowded / "runs/results.csv").exists()


def test_python_works_among_a_users_own_modules(crowded):
    (crowded / "random.py").unlink()  # Python itself would take it for its own.
    program = "import shiftbench; shiftbench.bench(method='source-only', steps=5, jobs=1)"
    done = call(sys.executable, "-c", program, cwd=crowded)
    assert done.returncode == 0, done.stderr
    assert "source-only" in done.stdout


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

    board, imported_torch = sweep()
    assert "lsvm" in board
    assert imported_torch
    assert sweep() == (board, False)
    next(tmp_path.glob("runs/*/*/*/record.json")).unlink()
    assert sweep()[1]
    np.savez(tmp_path / "f.npz", features=-features, paths=paths, backbone="b")
    assert sweep()[1]
    assert not sweep()[1]
