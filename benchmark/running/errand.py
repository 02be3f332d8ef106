"""A run as a worker does it: claimed, logged, resumed if it was begun, and saved."""

import faulthandler
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmark.options import Options
from benchmark.planning.feeds import FromImages
from benchmark.results.runs_folder import RunsFolder
from benchmark.results.sheet import picture_sheet
from benchmark.running import tracking
from benchmark.running.fitting import Report
from benchmark.running.journal import CHECKPOINTS, Journal
from benchmark.running.run import RunJob
from benchmark.sweep.workers import Done, Failed, Pool
from datamodules.files import atomically, naming_a_full_disk, write_text
from methods.parts.ranks import add_up, rank

OUTPUT = "output.log"


@dataclass(frozen=True)
class Errand:
    job: RunJob
    folder: RunsFolder
    options: Options
    group: str
    """The sweep's name on W&B."""

    def __str__(self) -> str:
        return str(self.job)

    def __call__(self, report: Report) -> bool:
        """Whether the run is done. If not, another sweep is at work on it."""
        run = self.job.run
        with naming_a_full_disk(self.folder.root), ExitStack() as stack:
            state = torch.zeros(2)  # The first rank decides for all.
            if rank() == 0:
                state[0] = stack.enter_context(self.folder.claim(run))
                state[1] = self.folder.has(run)
            add_up(state)
            claimed, done = state.bool().tolist()
            if claimed and not done:
                self._do(report)
        return claimed or done

    def _do(self, report: Report) -> None:
        job, options, desk = self.job, self.options, self.folder.desk(self.job.run)
        journal = Journal(desk, options.checkpoint_every, options.keep_checkpoints)
        with ExitStack() as stack:
            if not options.debug:
                stack.enter_context(output_to(desk / OUTPUT))
            stack.callback(journal.write_curve)
            tracked = None
            if options.wandb and rank() == 0:
                tracked = stack.enter_context(tracking.of_run(job.run, self.folder, self.group))
                journal.listener = tracked.point
            record, predictions = job(report, journal)
            if tracked:
                tracked.result(record)
        if rank() > 0:
            return
        if job.key.new_classes and isinstance(job.feed, FromImages):
            sheet = picture_sheet(str(job), predictions, job.key, job.feed.origin)
            write_text(desk / "new-classes.html", sheet)
        with atomically(desk / "closest.npy") as draft:
            np.save(draft, predictions.pop("closest").to_numpy(np.int32))
        keep = [CHECKPOINTS] if options.keep_checkpoints else []
        self.folder.save(record, predictions, ["*.csv", "*.html", "*.log", "*.npy", *keep])

    def failure(self, failed: Failed) -> str:
        """Write the log of a run that failed, and return a line for the summary."""
        output = self.folder.desk(self.job.run) / OUTPUT
        printed = output.read_text("utf-8", "replace") if output.exists() else ""
        log = f"{failed.summary}\n{self}\n\n{printed}{failed.log}"
        return f"{self}: {failed.summary} (see {self.folder.save_failure(self.job.run, log)})"


def carry_out(
    errands: Sequence[Errand], pool: Pool, report: Callable[[Errand, float], None]
) -> Iterator[tuple[Errand, Done | Failed]]:
    """As `Pool.run`. Runs that another sweep has claimed are waited for, at the end."""
    while errands:
        busy = []
        for errand, outcome in pool.run(errands, report):
            if isinstance(outcome, Done) and not outcome.result:
                busy.append(errand)
            else:
                yield errand, outcome
        errands = busy
        time.sleep(0.5 if busy else 0)


@contextmanager
def output_to(file: Path) -> Iterator[None]:
    """By descriptor, so that what a library prints as it crashes is caught too."""
    streams = sys.__stdout__, sys.__stderr__
    originals = [os.dup(1), os.dup(2)]
    with file.open("ab") as log:
        for descriptor, stream in enumerate(streams, 1):
            assert stream is not None
            stream.reconfigure(line_buffering=True)
            os.dup2(log.fileno(), descriptor)
    faulthandler.enable()
    try:
        yield
    finally:
        for descriptor, original in enumerate(originals, 1):
            os.dup2(original, descriptor)
            os.close(original)
