"""Weights & Biases: one of its runs for each of ours, and one for the sweep's boards."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from shiftbench.benchmark.report.tables import as_frame
from shiftbench.benchmark.results.boards import Standings
from shiftbench.benchmark.results.records import Record, Run
from shiftbench.benchmark.results.runs_folder import RunsFolder, board_name
from shiftbench.datamodules.errors import InputError, extra
from shiftbench.datamodules.files import write_text


@dataclass(frozen=True)
class Tracked:
    run: Any

    def result(self, record: Record) -> None:
        scores = record.scores.model_dump(exclude_none=True)
        self.run.summary.update(scores | {"seconds": record.execution.seconds})

    def boards(self, boards: Sequence[Standings]) -> None:
        table = extra("wandb", "wandb").Table
        self.run.log({board_name(it.board): table(dataframe=as_frame(it)) for it in boards})


@contextmanager
def of_run(run: Run, folder: RunsFolder, group: str) -> Iterator[Tracked]:
    """A run that is resumed goes on in the same W&B run."""
    file = folder.work_directory(run) / "wandb-id"
    if not file.exists():
        write_text(file, uuid4().hex[:12])
    config = dict(run.board) | run.model_dump(exclude={"board"})
    identity = {"id": file.read_text(), "resume": "allow", "name": str(run)}
    yield from _finishing(_start(folder, group, job_type="run", config=config, **identity))


@contextmanager
def of_sweep(folder: RunsFolder, group: str) -> Iterator[Tracked]:
    """It starts before any run, so that a missing login stops the sweep and fails no run."""
    wandb = extra("wandb", "wandb")
    try:
        started = _start(folder, group, job_type="boards", name=group)
    except wandb.Error as error:
        raise InputError(f"--wandb: {error} Log in, or set WANDB_MODE=offline.") from None
    try:
        yield from _finishing(started)
    finally:
        wandb.teardown()


def _finishing(run: Any) -> Iterator[Tracked]:
    """W&B's own `with` would print a traceback for Ctrl-C and for bad input."""
    status = 1
    try:
        yield Tracked(run)
        status = 0
    finally:
        run.finish(exit_code=status)


def _start(folder: RunsFolder, group: str, **fields: Any) -> Any:
    wandb = extra("wandb", "wandb")
    return wandb.init(
        project=wandb.setup().settings.project or "shiftbench",
        dir=folder.root,
        group=group,
        reinit="create_new",  # Otherwise a live run would be reused, and two merged.
        settings=wandb.Settings(console="off", silent=True, save_code=False, disable_git=True),
        **fields,
    )
