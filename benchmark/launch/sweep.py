"""A sweep: plan the runs, do those that are not done, and write the tables."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from uuid import uuid4

from rich.console import Console

from shiftbench.benchmark.errors import RunsFailed
from shiftbench.benchmark.launch.dry_run import preview
from shiftbench.benchmark.launch.local import Local
from shiftbench.benchmark.launch.processes import IDLE
from shiftbench.benchmark.launch.run_job import RunJob
from shiftbench.benchmark.launch.slots import visible_gpus
from shiftbench.benchmark.launch.slurm import Slurm
from shiftbench.benchmark.plan.costs import Timings
from shiftbench.benchmark.plan.methods import names_a_file
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.plan.spec import RunSpec, UserFiles
from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.sweep_tables import write_tables
from shiftbench.benchmark.report.tables import show
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Standings
from shiftbench.benchmark.results.records import Record, table
from shiftbench.benchmark.results.runs_folder import RunsFolder
from shiftbench.benchmark.run import tracking
from shiftbench.datamodules.data_spec import missing_shards
from shiftbench.datamodules.datasets.feature_file import FeatureFile
from shiftbench.datamodules.files import naming_a_full_disk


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


def begin(*, also: Sequence[str] = (), **options: Any) -> Options:
    """Check a sweep's options. A user's method needs torch here too, so a worker starts early.

    `also` has any methods that are to run beside those of the options.
    """
    parsed = Options.parse(**options)
    uses_workers = parsed.launcher == "local" and not (parsed.debug or parsed.dry_run)
    if uses_workers and any(map(names_a_file, [*parsed.method, *also])):
        IDLE.start_one()
    return parsed


def sweep(options: Options) -> Outcome:
    """Plan and do a sweep. Boards go to standard output, and all else to standard error."""
    RunsFolder(options.out).check()
    errors = terminal.console(stderr=True)
    outcome = execute(plan(options, errors.print), options)
    if not options.dry_run:
        for board in outcome.boards:
            show(board, terminal.console())
        errors.print(f"\nRecords, predictions, boards and results.csv are in {options.out}.")
    return outcome


def execute(specs: Sequence[RunSpec], options: Options) -> Outcome:
    """Do the runs that `--out` lacks."""
    console, folder = terminal.console(stderr=True), RunsFolder(options.out)
    folder.check()
    checked = RunsFolder(options.out, UserFiles.of(specs).are_unchanged)
    seconds = _estimator(options, folder)
    launcher = (
        Slurm(options, console, folder, seconds)
        if options.launcher == "slurm"
        else Local(options, console)
    )
    if options.dry_run:
        preview(specs, options, checked, seconds, launcher.width)
        return Outcome([], [], [], [])

    runs, group = [spec.run for spec in specs], f"{datetime.now():%Y-%m-%d %H:%M} {uuid4().hex[:4]}"
    with naming_a_full_disk(folder.root):
        if stale := checked.make_way(runs):
            aside = folder.root / "superseded"
            console.print(f"{stale} results of other code or data go to {aside}.")
        to_do = sorted(
            (spec for spec in specs if not folder.has(spec.run)), key=seconds, reverse=True
        )
        console.print(f"Runs: {len(specs)} asked for, {len(specs) - len(to_do)} already done.")
        with tracking.of_sweep(folder, group) if options.wandb else nullcontext() as tracked:
            try:
                failures = _launch(
                    [RunJob(spec, options, group) for spec in to_do], launcher, console
                )
            finally:  # An interrupted sweep leaves true tables too.
                records, boards, faults = write_tables(folder, runs)
            asked_for = {run.board for run in runs}
            boards = [its for its in boards if its.board in asked_for]
            if tracked:
                tracked.boards(boards)

    for fault in faults:
        console.print(f"Left out of the tables: {fault}")
    found = [records[folder.of(run)] for run in runs if folder.of(run) in records]
    if len(found) < len(runs) and not failures:
        failures = [
            f"{run}: its result is set aside, as the method's code or files changed meanwhile."
            for run in runs
            if folder.of(run) not in records
        ]
    return Outcome(found, failures, boards, faults)


def _estimator(options: Options, folder: RunsFolder) -> Callable[[RunSpec], float]:
    """The records are read only if there is a run to estimate."""

    @cache
    def timings() -> Timings:
        on_gpu = options.wants_gpus if options.launcher == "slurm" else bool(visible_gpus())
        return Timings([*committed.read()[0], *folder.read()[0].values()], on_gpu)

    return lambda spec: timings().seconds(spec)


def _launch(jobs: list[RunJob], launcher: Local | Slurm, console: Console) -> list[str]:
    if not jobs:
        return []
    launcher.fill_cache(missing_shards(job.spec.data for job in jobs))
    FeatureFile.forget()
    failures = []
    for job, line in launcher.run(jobs):
        console.print(f"Failed: {job}")
        failures.append(line)
    return failures
