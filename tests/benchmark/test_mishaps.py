"""What may happen to a sweep: signals, a second sweep, a full disk, runs that go wrong."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import pandas as pd
import psutil
import pytest

from shiftbench.benchmark import InputError, RunsFailed, bench
from shiftbench.benchmark.results.runs_folder import RunsFolder
from tests.commands import descendants, results, start, until

METHODS = """
import os, signal, time
from pathlib import Path
import torch
from shiftbench.methods.deep.source_only import SourceOnly

HERE = Path(__file__).parent

class Raises(SourceOnly):
    def losses(self, batch):
        raise ZeroDivisionError("on purpose")

class Diverges(SourceOnly):
    def losses(self, batch):
        return {"source": super().losses(batch)["source"] / (batch.step < 260)}

class Greedy(SourceOnly):
    def build(self):
        torch.empty(2**60, dtype=torch.uint8)

class Dies(SourceOnly):
    def losses(self, batch):
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)

class Hangs(SourceOnly):
    def build(self):
        (HERE / "hanging").touch()
        time.sleep(600)

class Counted(SourceOnly):
    def build(self):
        super().build()
        with (HERE / "begun").open("a") as file:
            print(os.environ["TEST_MARK"], file=file)
        while len(set((HERE / "begun").read_text().split())) < 2:  # Both sweeps are at work.
            time.sleep(0.05)
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "odd.py").write_text(METHODS)
    return tmp_path / "odd.py"


def test_a_failed_run_is_logged_and_stops_no_other(file, tmp_path):
    causes = {"Raises": "on purpose", "Diverges": "not finite", "Greedy": "allocate", "Dies": "-9"}
    methods = [*(f"{file}:{name}" for name in causes), "source-only"]
    with pytest.raises(RunsFailed) as caught:
        bench(method=methods, pairs="printed:handwritten", steps=300, jobs=1, out=tmp_path)
    assert caught.value.results.method.tolist() == ["source-only"]
    summary = {line.split(",")[0].strip(): line for line in str(caught.value).splitlines()}
    logs = {log.parents[1].name: log.read_text() for log in tmp_path.glob("*/*/*/error.log")}
    for name, cause in causes.items():
        assert cause in summary[name.lower()]
        assert cause in logs[name.lower()]
    assert "odd.py" in logs["raises"]
    assert "last words" in logs["dies"]
    assert pd.read_csv(next(tmp_path.glob("*/diverges/*/losses.csv"))).step.tolist() == [250]


@pytest.mark.system
def test_a_failed_run_gives_status_1(file, tmp_path):
    sweep = start("bench", "--method", f"{file}:Raises", "--out", tmp_path)
    assert "These runs failed" in sweep.communicate()[0]
    assert sweep.returncode == 1


@pytest.mark.system
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_sweep(file, tmp_path, sent, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    options = "--method", f"{file}:Hangs", "--devices", 2, "--wandb", "--out", tmp_path
    sweep = start("bench", *options, process_group=0)
    until((tmp_path / "hanging").exists)
    assert len(descendants(sweep)) >= 4
    os.killpg(sweep.pid, sent)  # As a terminal does.
    assert sweep.wait(20) == (130 if sent == signal.SIGINT else -9)
    until(lambda: not descendants(sweep), 20)
    assert "Traceback" not in sweep.communicate()[0]


def has_begun_a_run(sweep):
    with suppress(psutil.NoSuchProcess):
        workers = psutil.Process(sweep.pid).children()
        return any(file.path.endswith("output.log") for w in workers for file in w.open_files())
    return False


@pytest.mark.system
def test_twenty_kills_change_no_record(tmp_path):
    options = {"method": "dance,source-only", "seeds": "0,1,2,3,4", "track": "finetune"}
    options |= {"steps": 600, "jobs": 2}
    bench(**options, out=tmp_path / "calm")
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    out, rng = tmp_path / "rough", random.Random(0)
    command = "bench", *flags, "--out", out, "--checkpoint-every", 0
    interval = pd.read_csv(tmp_path / "calm/results.csv").seconds.sum() / 2 / 25
    for kill in range(20):
        sweep = start(*command)
        next(line for line in sweep.stdout if line.startswith("Runs:"))
        if kill % 10:  # The other kills come while the workers are starting.
            until(partial(has_begun_a_run, sweep))
        time.sleep(rng.uniform(0, 2 * interval))
        sweep.kill()
        assert sweep.wait() == -9
        sweep.stdout.close()
        assert not RunsFolder(out).read()[1]
    last = start(*command)
    last.communicate()
    assert last.returncode == 0
    assert results(out) == results(tmp_path / "calm")
    assert any("Resumed" in log.read_text() for log in out.rglob("output.log"))
    assert not [*out.rglob(".draft*"), *out.rglob("*.ckpt")]


@pytest.mark.system
def test_two_sweeps_share_the_runs_of_one_folder(file, tmp_path):
    options = "--method", f"{file}:Counted", "--seeds", "0,1,2,3", "--steps", 250, "--jobs", 1
    sweeps = [start("bench", *options, "--out", tmp_path / "runs") for _ in range(2)]
    boards = [sweep.communicate(timeout=200)[0].partition("digits, open")[2] for sweep in sweeps]
    assert [sweep.returncode for sweep in sweeps] == [0, 0]
    assert len((tmp_path / "begun").read_text().split()) == 8
    assert len(pd.read_csv(tmp_path / "runs/results.csv")) == 8
    assert boards[0] == boards[1] != ""


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_named_and_spoils_nothing(small_disk):
    options = {"method": "source-only", "steps": 5, "out": small_disk}
    bench(**options)
    before = results(small_disk)
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(os.statvfs(small_disk).f_bavail * 4096 - 20_000))
    with pytest.raises(InputError, match="is full"):
        bench(**options, seeds="0,1")
    assert results(small_disk) == before
    assert len(pd.read_csv(small_disk / "results.csv")) == 2
    ballast.unlink()
    assert len(bench(**options, seeds="0,1")) == 4
