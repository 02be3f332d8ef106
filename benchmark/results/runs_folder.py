"""The folder that `--out` names. Any number of sweeps may use it at once."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pandas as pd
from filelock import FileLock, Timeout

from shiftbench.benchmark.results.curves import write_losses
from shiftbench.benchmark.results.records import Board, Record, Run, of_other_code, rename_option
from shiftbench.benchmark.results.text import file_name, write_csv
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import DRAFTS, refuse_foreign, write_text
from shiftbench.datamodules.hashing import fingerprint

RECORD = "record.json"
OUTPUT = "output.log"
CHECKPOINTS = "checkpoint-*.ckpt"
Records = dict[Path, Record]
"""By folder."""


def board_name(board: Board) -> str:
    return file_name(*dict(board).values())


@dataclass(frozen=True)
class RunsFolder:
    """A run is done in a work directory, which then becomes `<board>/<method>/<pair and seed>`."""

    root: Path
    is_current: Callable[[Record], bool] | None = None
    """Tells whether the files that a run read are still as they were. Without it, a result is
    taken as it is, but one that read files does not come back from `superseded/`."""

    def check(self) -> None:
        """Refuse a place where writing would destroy something of the user's."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"--out {self.root} is a file. Name a folder.")
        results = self.root / "results.csv"
        message = f"{results} is not shiftbench's. Move it, or name another --out."
        refuse_foreign(results, r"setting\W+dataset\W+split", message)

    def of(self, run: Run) -> Path:
        cell = file_name(run.source, run.target, f"seed{run.seed}")
        return self.root / board_name(run.board) / file_name(run.method, run.variant) / cell

    def work_directory(self, run: Run) -> Path:
        return self.root / "unfinished" / _name(run)

    def failure_log(self, run: Run) -> Path:
        return self.of(run) / "error.log"

    def has(self, run: Run) -> bool:
        return self._holds(self.of(run), run)

    def set_aside(self, run: Run) -> Path | None:
        """Return the folder in `superseded/` that has this run's result, if there is one."""
        folders = self.root.glob(f"superseded/{_name(run)}{'*' if self.is_current else ''}")
        return next((folder for folder in folders if self._holds(folder, run)), None)

    def is_taken(self, run: Run) -> bool:
        """Whether its cell has a record, of this run or of another."""
        return (self.of(run) / RECORD).exists()

    def read(self) -> tuple[Records, list[str]]:
        """The records, and a message for each that cannot be read."""
        records, faults = {}, []
        for file in sorted(self.root.glob(f"*/*/*/{RECORD}")):
            try:
                record = Record.parse(file.read_bytes(), file)
            except InputError as error:
                faults.append(str(error))
                continue
            if self._is_place_of(record.run, file.parent):
                records[file.parent] = record
            else:
                faults.append(f"{file} is not where its run belongs, as if it had been copied.")
        return records, faults

    def make_way(self, runs: Sequence[Run]) -> int:
        """Set aside the results that cannot share a board with these runs, and count them.

        Those are the results from other data, or from other code of the same method. Nothing is
        lost: a result comes back from `superseded/` when its run is asked for again.
        """
        with self._lock():
            return self._make_way(runs)[2]

    @contextmanager
    def claim(self, run: Run) -> Iterator[bool]:
        """Whether this process alone may do the run. A claim ends with its process."""
        work = self.work_directory(run)
        lock = FileLock(work.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            yield False
            return
        try:
            if not self.has(run):
                work.mkdir(exist_ok=True)
            yield True
        finally:
            if self.has(run):  # Whoever locks the old file or a new one now finds nothing to do.
                Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()

    def save(self, record: Record, predictions: pd.DataFrame, kept: Sequence[str] = ()) -> None:
        """Finish a claimed run. Of the rest of its work directory, files that match `kept` stay."""
        work, folder = self.work_directory(record.run), self.of(record.run)
        write_losses(work, work)
        write_csv(work / "predictions.csv", predictions)
        write_text(work / RECORD, record.model_dump_json(indent=1) + "\n")
        patterns = RECORD, "predictions.csv", *kept
        waste = [
            file.name
            for file in work.iterdir()
            if file.match(DRAFTS) or not (any(map(file.match, patterns)) and file.stat().st_size)
        ]
        with self._lock():
            self._vacate(folder)
            _move(work, folder)
            for name in waste:
                if (folder / name).is_dir():
                    shutil.rmtree(folder / name)
                else:
                    (folder / name).unlink()

    def save_failure(self, run: Run, log: str) -> Path:
        write_text(self.failure_log(run), log)
        write_losses(self.work_directory(run), self.of(run))
        return self.failure_log(run)

    @contextmanager
    def settled(self, runs: Sequence[Run]) -> Iterator[tuple[Records, list[str]]]:
        """Lock the folder, and yield what `read` gives once no result clashes with these runs."""
        with self._lock():
            records, faults, _ = self._make_way(runs)
            yield records, faults

    def _make_way(self, runs: Sequence[Run]) -> tuple[Records, list[str], int]:
        wanted = {self.of(run): run for run in runs}
        data = {run.board: run.data for run in runs}
        code = {(run.board, run.method): run.code for run in runs}
        found, faults = self.read()
        stale = {
            folder
            for folder, record in found.items()
            if wanted.get(folder, old := record.run) != old
            or data.get(old.board, old.data) != old.data
            or code.get((old.board, old.method), old.code) != old.code
            or ((old.board, old.method) in code and not self._is_current(record))
        }
        readers = defaultdict(list)  # A file may have been edited between two runs of one sweep.
        for folder, record in found.items():
            if record.execution.files and folder not in stale:
                readers[record.run.board, record.run.method].append(record)
        stale |= {self.of(r.run) for group in readers.values() for r in of_other_code(group)}
        for folder in stale:
            self._vacate(folder)
            del found[folder]
        lacking = (run for folder, run in wanted.items() if folder not in found)
        back = [(run, aside) for run in lacking if (aside := self.set_aside(run))]
        for run, aside in back:
            self._vacate(self.of(run))
            _move(aside, self.of(run))
        return *(self.read() if back else (found, faults)), len(stale)

    def _vacate(self, folder: Path) -> None:
        if record := _record_in(folder):
            name = _name(record.run)
            if files := record.execution.files:
                name += f"-{fingerprint(*files, *files.values())}"
            _move(folder, self.root / "superseded" / name)
        elif (folder / RECORD).exists():
            _move(folder, self.root / "superseded" / f"unreadable-{uuid4().hex[:8]}")

    def _lock(self) -> FileLock:
        return FileLock(self.root / ".lock")

    def _is_place_of(self, run: Run, folder: Path) -> bool:
        """A run of format 1 that set the learning rate is in a folder that calls it `rate`."""
        if self.of(run) == folder:
            return True
        variant = rename_option(run.variant, "lr", "rate")
        return self.of(run.model_copy(update={"variant": variant})) == folder

    def _holds(self, folder: Path, run: Run) -> bool:
        record = _record_in(folder)
        return record is not None and record.run == run and self._is_current(record)

    def _is_current(self, record: Record) -> bool:
        return self.is_current is None or self.is_current(record)


def _record_in(folder: Path) -> Record | None:
    try:
        return Record.parse((folder / RECORD).read_bytes(), folder)
    except (FileNotFoundError, InputError):
        return None


def _name(run: Run) -> str:
    return fingerprint(run.model_dump_json())


def _move(folder: Path, to: Path) -> None:
    """Whatever is at `to` is the same result, or the log of a run that failed."""
    shutil.rmtree(to, ignore_errors=True)
    to.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(to)
