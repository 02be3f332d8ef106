import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("shiftbench")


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
