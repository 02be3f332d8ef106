"""A sweep: plan the runs, do those that are not done, and write the tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console

from benchmark import terminal
from benchmark.options import Options
from benchmark.results.records import Record
from benchmark.results.render import show
from benchmark.results.runs_folder import RunsFolder
from benchmark.results.sheet import picture_sheet
from benchmark.sweep.feeds import FromImages
from benchmark.sweep.hardware import slots, usable_memory
from benchmark.sweep.plan import plan
from benchmark.sweep.prepare import missing_shards, prepare
from benchmark.sweep.progress import watch
from benchmark.sweep.run import RunJob
from benchmark.sweep.workers import Failed, Pool
from datamodules.datasets.feature_file import FeatureFile
from datamodules.files import write_text

WORKER_BYTES = 10**9
"""What a worker takes before it has any data."""


@dataclass(frozen=True)
class Outcome:
    records: list[Record]
    """Of the runs that were asked for, new or reused."""
    failures: list[str]


def sweep(options: Options, show_boards: bool = True) -> Outcome:
    """Boards go to standard output, and everything else to standard error."""
    console = terminal.console(stderr=True)
    folder = RunsFolder(options.out)
    folder.check()
    jobs = plan(options, console.print)

    folder.root.mkdir(parents=True, exist_ok=True)
    if stale := folder.make_way([job.run for job in jobs]):
        console.print(f"{stale} results of other code or data go to {folder.root / 'superseded'}.")
    to_do = [job for job in jobs if not folder.has(job.run)]
    console.print(f"Runs: {len(jobs)} asked for, {len(jobs) - len(to_do)} already done.")
    try:
        failures = _execute(to_do, options, folder, console)
    finally:  # An interrupted sweep leaves true tables too.
        records, faults = folder.read()
        boards = folder.write_tables(list(records.values()))

    for fault in faults:
        console.print(f"Left out of the tables: {fault}")
    asked_for = {job.run.board for job in jobs}
    if show_boards:
        for board in boards:
            if board.board in asked_for:
                show(board, terminal.console())
        console.print(f"\nRecords, predictions, boards and results.csv are in {folder.root}.")
    found = (records.get(folder.of(job.run)) for job in jobs)
    return Outcome([record for record in found if record], failures)


@contextmanager
def workers_for(jobs: Sequence[RunJob], options: Options, console: Console) -> Iterator[Pool]:
    """As many workers as fit the machine, once they have filled the cache for these runs."""
    shards = missing_shards(jobs)
    fitting = usable_memory() // (WORKER_BYTES + max((job.memory for job in jobs), default=0))
    most = min(fitting, max(len(jobs), len(shards)))
    with Pool(
        [] if options.debug else slots(options.jobs, options.track == "finetune", most)
    ) as pool:
        prepare(shards, pool, console)
        FeatureFile.forget()
        yield pool


def _execute(
    jobs: Sequence[RunJob], options: Options, folder: RunsFolder, console: Console
) -> list[str]:
    failures = []
    with workers_for(jobs, options, console) as pool:
        for job, outcome in watch(pool, jobs, "Runs", console):
            if isinstance(outcome, Failed):
                log = folder.save_failure(job.run, outcome.log)
                failures.append(f"{job}: {outcome.summary} (see {log})")
                console.print(f"Failed: {job}")
            else:
                record, predictions = outcome.result
                if job.key.new_classes and isinstance(job.feed, FromImages):
                    sheet = picture_sheet(str(job), predictions, job.key, job.feed.folder)
                    write_text(folder.of(job.run) / "new-classes.html", sheet)
                folder.save(record, predictions)
    return failures
