"""Worker processes: how they start, and when they are used again."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from shiftbench.benchmark import bench
from shiftbench.benchmark.launch import processes
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.launch.slots import slots
from tests.commands import until
from tests.ranked import ProcessId, Raises

EXAMPLE = f"{Path(__file__).parents[2]}/examples/entropy_min.py:EntropyMin"
SCRIPT = """
import shiftbench

with open("started", "a") as file:
    print("once", file=file)
results = shiftbench.bench(method="source-only", steps=5, jobs=1)
print("Runs returned:", len(results))
"""


def workers():
    """Return the ids of this process's living workers."""
    everyone = psutil.process_iter(["ppid", "cmdline"])
    children = [process for process in everyone if process.info["ppid"] == os.getpid()]
    module = "shiftbench.benchmark.launch.worker"
    return {child.pid for child in children if module in (child.info["cmdline"] or ())}


def test_a_script_needs_no_main_guard_and_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = sys.executable, "script.py"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Runs returned: 2") == 1
    assert (tmp_path / "started").read_text() == "once\n"


def test_a_worker_serves_the_next_sweep_unless_a_users_method_ran_in_it(tmp_path, monkeypatch):
    used, set_up = [], processes.Worker.set_up

    def spy(worker, slot):
        used.append(worker.process.pid)
        set_up(worker, slot)

    def sweep(method, folder):
        """Return the one worker of a sweep that is started from another folder than the last."""
        used.clear()
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        assert len(bench(method=method, steps=5, jobs=1)) == 2
        assert len(list(Path("runs").glob("*/*/*/record.json"))) == 2
        [pid] = set(used)
        return pid

    monkeypatch.setattr(processes.Worker, "set_up", spy)
    processes.IDLE.stop()
    first = sweep("source-only", "first")
    assert sweep("dance", "second") == first
    assert workers() == {first}
    assert sweep(EXAMPLE, "third") == first
    assert not workers()


def test_an_idle_worker_is_stopped_after_a_while(monkeypatch):
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0.1)
    worker = processes.IDLE.take()
    processes.IDLE.put(worker)
    until(lambda: worker.process.pid not in workers())


def test_a_lone_worker_on_the_cpu_survives_a_job_that_raises():
    with Pool(slots(1, 1, []), keep=True) as pool:
        jobs = ProcessId(), Raises(), ProcessId()
        before, failed, after = (outcome for _, outcome in pool.run(jobs, lambda job, share: None))
    assert failed.summary == "ZeroDivisionError: on purpose"
    assert "ranked.py" in failed.log
    assert before.result == after.result != os.getpid()
