"""Planning a sweep and reading records import no torch."""

import subprocess
import sys

import numpy as np
import pytest

from shiftbench import bench
from shiftbench.datamodules.features.backbone_spec import KNOWN

PROGRAM = """
import sys
from shiftbench.benchmark.commands.cli import main
try:
    main()
finally:
    assert "torch" not in sys.modules, "torch was imported."
"""
PAIR = ["--dataset", "digits", "--pairs", "handwritten:printed"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_torch(*arguments):
    """Run a command in a new process that must not import torch, and return what it prints."""
    command = [sys.executable, "-c", PROGRAM, *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout + process.stderr


def test_a_dry_run_of_every_method_in_every_setting():
    printed = without_torch("bench", *PAIR, "--setting", "all", "--method", "all", "--dry-run")
    assert "uodtn, digits open-domain" in printed


def test_a_dry_run_with_a_backbone_that_only_timm_knows():
    tag = "resnet18.a1_in1k"
    assert tag not in KNOWN
    printed = without_torch("bench", *PAIR, "--method", "dance", "--backbone", tag, "--dry-run")
    assert "Runs: 1 to do." in printed


def test_a_dry_run_with_features():
    paths = [f"{domain}/{name}/{i}.jpg" for domain in "st" for name in "abcd" for i in range(5)]
    features = np.random.default_rng(0).random((len(paths), 8), np.float32)
    np.savez("f.npz", features=features, paths=paths, backbone="mine")
    printed = without_torch(
        "bench", "--features", "f.npz", "--setting", "closed", "--method", "dance", "--dry-run"
    )
    assert "Runs: 2 to do." in printed


def test_a_finished_sweep_and_its_leaderboard():
    bench(dataset="digits", pairs="handwritten:printed", method="dance", steps=2, debug=True)
    assert "1 already done" in without_torch("bench", *PAIR, "--method", "dance", "--steps", "2")
    assert "dance" in without_torch("leaderboard", "--add", "runs", "--folder", "boards")


def test_the_list():
    assert "uodtn" in without_torch("list")


def test_the_committed_leaderboards():
    assert "office31" in without_torch("leaderboard", "--out", "tables")
