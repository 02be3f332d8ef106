"""Start the command as a user would, and look at what it leaves."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from uuid import uuid4

import psutil

from shiftbench.benchmark.results.runs_folder import RunsFolder

COMMAND = Path(sys.executable).with_name("shiftbench")


def start(*arguments, **options):
    """The process, marked so that `descendants` finds all that it starts."""
    mark = uuid4().hex
    process = subprocess.Popen(
        [COMMAND, *map(str, arguments)],
        env=os.environ | {"TEST_MARK": mark, "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell starts its background jobs with Ctrl-C ignored, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )
    process.mark = mark
    return process


def descendants(process):
    everyone = psutil.process_iter(["environ"])
    return [p for p in everyone if (p.info["environ"] or {}).get("TEST_MARK") == process.mark]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def results(out):
    """All that must not depend on how a sweep went: records without times, predictions, curves."""
    records, faults = RunsFolder(out).read()
    assert not faults
    return {
        folder.relative_to(out): (
            record.model_dump(exclude={"execution"}),
            {file.name: file.read_text() for file in folder.glob("*.csv")},
        )
        for folder, record in records.items()
    }
