"""A sweep: plan the runs, do those that are not done, and write the tables."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from uuid import uuid4

from rich.console import Console

from benchmark import terminal
from benchmark.api import RunsFailed
from benchmark.options import Options
from benchmark.planning.costs import Timings
from benchmark.planning.plan import plan
from benchmark.results import committed
from benchmark.results.boards import Standings
from benchmark.results.records import Record, table
from benchmark.results.render import as_text
from benchmark.results.runs_folder import RunsFolder
from benchmark.running import tracking
from benchmark.running.errand import Errand
from benchmark.running.run import RunJob
from benchmark.sweep.hardware import visible_gpus
from benchmark.sweep.local import Local
from benchmark.sweep.prepare import missing_shards
from benchmark.sweep.preview import preview
from benchmark.sweep.receipt import Receipt
from benchmark.sweep.slurm import Slurm
from datamodules.datasets.feature_file import FeatureFile
from datamodules.files import naming_a_full_disk

TALLY = "Runs: {} asked for, {} already done."


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    """Of the runs that were asked for, new or reused."""
    failures: list[str]
    boards: list[Standings]
    """Those that were asked for, with all the rows that the folder has."""
    faults: list[str]
    """The folder's records that cannot be read."""

    def complete(self) -> list[Record]:
        """The records, in the order of the runs, unless a run failed."""
        if self.failures:
            raise RunsFailed(self.failures, table(self.records))
        return self.records


def sweep(options: Options) -> Outcome:
    """Boards go to standard output, and everything else to standard error."""
    RunsFolder(options.out).check()
    receipt = Receipt(options)
    jobs = plan(options, receipt.say)
    receipt.planned([path for job in jobs for path in job.files])
    outcome = execute(jobs, options)
    if options.dry_run:
        return outcome
    boards = list(map(as_text, outcome.boards))
    for board in boards:
        board.print(terminal.console())
    closing = f"\nRecords, predictions, boards and results.csv are in {options.out}."
    terminal.console(stderr=True).print(closing)
    if len(outcome.records) == len(jobs) and not outcome.faults:
        receipt.notices.append(TALLY.format(len(jobs), len(jobs)))
        receipt.write(boards, closing)
    return outcome


def execute(jobs: Sequence[RunJob], options: Options) -> Outcome:
    """Do the runs that `--out` lacks."""
    console, folder = terminal.console(stderr=True), RunsFolder(options.out)
    folder.check()
    seconds = _estimator(options, folder)
    launcher = (
        Slurm(options, console, folder, seconds)
        if options.launcher == "slurm"
        else Local(options, console)
    )
    if options.dry_run:
        preview(jobs, options, seconds, launcher.width)
        return Outcome([], [], [], [])

    runs, group = [job.run for job in jobs], f"{datetime.now():%Y-%m-%d %H:%M} {uuid4().hex[:4]}"
    with naming_a_full_disk(folder.root):
        if stale := folder.make_way(runs):
            aside = folder.root / "superseded"
            console.print(f"{stale} results of other code or data go to {aside}.")
        to_do = sorted((job for job in jobs if not folder.has(job.run)), key=seconds, reverse=True)
        console.print(TALLY.format(len(jobs), len(jobs) - len(to_do)))
        with tracking.of_sweep(folder, group) if options.wandb else nullcontext() as tracked:
            try:
                failures = _launch(
                    [Errand(job, folder, options, group) for job in to_do], launcher, console
                )
            finally:  # An interrupted sweep leaves true tables too.
                records, boards, faults = folder.write_tables(runs)
            asked_for = {run.board for run in runs}
            boards = [its for its in boards if its.board in asked_for]
            if tracked:
                tracked.boards(boards)

    for fault in faults:
        console.print(f"Left out of the tables: {fault}")
    found = (records.get(folder.of(run)) for run in runs)
    return Outcome([record for record in found if record], failures, boards, faults)


def _estimator(options: Options, folder: RunsFolder) -> Callable[[RunJob], float]:
    """The records are read only if there is a run to estimate."""

    @cache
    def timings() -> Timings:
        on_gpu = options.wants_gpus if options.launcher == "slurm" else bool(visible_gpus())
        return Timings([*committed.read()[0], *folder.read()[0].values()], on_gpu)

    return lambda job: timings().seconds(job)


def _launch(errands: list[Errand], launcher: Local | Slurm, console: Console) -> list[str]:
    if not errands:
        return []
    launcher.fill_cache(missing_shards([errand.job for errand in errands]))
    FeatureFile.forget()
    failures = []
    for errand, line in launcher.run(errands):
        console.print(f"Failed: {errand}")
        failures.append(line)
    return failures
