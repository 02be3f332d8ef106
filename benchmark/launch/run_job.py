"""A run as a job for a pool of workers."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from shiftbench.benchmark.launch.messages import Done, Failed
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.results.runs_folder import OUTPUT, RunsFolder
from shiftbench.benchmark.run import ReportProgress


@dataclass(frozen=True)
class RunJob:
    spec: RunSpec
    options: Options
    group: str
    """The sweep's name on W&B."""

    def __str__(self) -> str:
        return str(self.spec)

    @property
    def folder(self) -> RunsFolder:
        return RunsFolder(self.options.out)

    def __call__(self, report: ReportProgress) -> bool:
        """Return whether the run is done. If not, another sweep is at work on it."""
        from shiftbench.benchmark.run.claimed import run_if_unclaimed  # This imports torch.

        return run_if_unclaimed(self.spec, self.options, self.group, report)

    def failure(self, failed: Failed) -> str:
        """Write the log of a run that failed, and return a line for the summary."""
        output = self.folder.work_directory(self.spec.run) / OUTPUT
        printed = output.read_text("utf-8", "replace") if output.exists() else ""
        log = f"{failed.summary}\n{self}\n\n{printed}{failed.log}"
        return f"{self}: {failed.summary} (see {self.folder.save_failure(self.spec.run, log)})"


def run_all(
    jobs: Sequence[RunJob], pool: Pool, report: Callable[[RunJob, float], None]
) -> Iterator[tuple[RunJob, Done | Failed]]:
    """Yield each job as it ends. Those that another sweep has claimed are waited for last."""
    while jobs:
        busy = []
        for job, outcome in pool.run(jobs, report):
            if isinstance(outcome, Done) and not outcome.result:
                busy.append(job)
            else:
                yield job, outcome
        jobs = busy
        time.sleep(0.5 if busy else 0)
