"""The folder that `--out` names. Any number of sweeps may use it at once."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pandas as pd
from filelock import FileLock, Timeout

from benchmark.results.boards import Standings, standings
from benchmark.results.records import Board, Record, Run, table
from benchmark.results.render import as_markdown
from benchmark.results.text import file_name, write_csv
from datamodules.errors import InputError
from datamodules.files import DRAFTS, write_text
from datamodules.hashing import fingerprint

RECORD = "record.json"
Records = dict[Path, Record]
"""By folder."""


def board_name(board: Board) -> str:
    return file_name(*dict(board).values())


@dataclass(frozen=True)
class RunsFolder:
    """A run is done at a desk of its own, which is renamed `<board>/<method>/<pair and seed>`."""

    root: Path

    def check(self) -> None:
        """Refuse a place where writing would destroy something of the user's."""
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"--out {self.root} is a file. Name a folder.")
        results = self.root / "results.csv"
        if results.exists() and not re.search(rb"setting\W+dataset\W+split", results.read_bytes()):
            raise InputError(f"{results} is not shiftbench's. Move it, or name another --out.")

    def of(self, run: Run) -> Path:
        cell = file_name(run.source, run.target, f"seed{run.seed}")
        return self.root / board_name(run.board) / file_name(run.method, run.variant) / cell

    def desk(self, run: Run) -> Path:
        return self.root / "unfinished" / _name(run)

    def failure_log(self, run: Run) -> Path:
        return self.of(run) / "error.log"

    def has(self, run: Run) -> bool:
        return self._run_in(self.of(run)) == run

    def has_set_aside(self, run: Run) -> bool:
        return self._run_in(self._superseded(run)) == run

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
            if self.of(record.run) == file.parent:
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
        desk = self.desk(run)
        lock = FileLock(desk.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            yield False
            return
        try:
            if not self.has(run):
                desk.mkdir(exist_ok=True)
            yield True
        finally:
            if self.has(run):  # Whoever locks the old file or a new one now finds nothing to do.
                Path(lock.lock_file).unlink(missing_ok=True)
            lock.release()

    def save(self, record: Record, predictions: pd.DataFrame, kept: Sequence[str] = ()) -> None:
        """Finish a claimed run. Of what else is on its desk, files that match `kept` stay."""
        desk, folder = self.desk(record.run), self.of(record.run)
        write_csv(desk / "predictions.csv", predictions)
        write_text(desk / RECORD, record.model_dump_json(indent=1) + "\n")
        patterns = RECORD, "predictions.csv", *kept
        waste = [
            file.name
            for file in desk.iterdir()
            if file.match(DRAFTS) or not (any(map(file.match, patterns)) and file.stat().st_size)
        ]
        with self._lock():
            self._vacate(folder)
            _move(desk, folder)
            for name in waste:
                (folder / name).unlink()

    def save_failure(self, run: Run, log: str) -> Path:
        write_text(self.failure_log(run), log)
        with suppress(FileNotFoundError):
            shutil.copy(self.desk(run) / "losses.csv", self.of(run))
        return self.failure_log(run)

    def write_tables(self, runs: Sequence[Run]) -> tuple[Records, list[Standings], list[str]]:
        """The records, their boards and the faults, once no result clashes with these runs."""
        with self._lock():
            records, faults, _ = self._make_way(runs)
            for draft in [*self.root.glob(DRAFTS), *self.root.glob(f"*+*/{DRAFTS}")]:
                draft.unlink()
            write_csv(self.root / "results.csv", table(records.values()))
            tables = standings(records.values())
            boards = {self.root / board_name(its.board) / "board.md": its for its in tables}
            for emptied in set(self.root.glob("*+*/board.md")) - set(boards):
                emptied.unlink()
            for file, board in boards.items():
                write_text(file, as_markdown(board))
        return records, tables, faults

    def _make_way(self, runs: Sequence[Run]) -> tuple[Records, list[str], int]:
        wanted = {self.of(run): run for run in runs}
        data = {run.board: run.data for run in runs}
        code = {(run.board, run.method): run.code for run in runs}
        found, faults = self.read()
        stale = [
            folder
            for folder, record in found.items()
            if wanted.get(folder, old := record.run) != old
            or data.get(old.board, old.data) != old.data
            or code.get((old.board, old.method), old.code) != old.code
        ]
        for folder in stale:
            self._vacate(folder)
            del found[folder]
        back = [run for f, run in wanted.items() if f not in found and self.has_set_aside(run)]
        for run in back:
            self._vacate(self.of(run))
            _move(self._superseded(run), self.of(run))
        return *(self.read() if back else (found, faults)), len(stale)

    def _vacate(self, folder: Path) -> None:
        if run := self._run_in(folder):
            _move(folder, self._superseded(run))
        elif (folder / RECORD).exists():
            _move(folder, self.root / "superseded" / f"unreadable-{uuid4().hex[:8]}")

    def _lock(self) -> FileLock:
        return FileLock(self.root / ".lock")

    def _superseded(self, run: Run) -> Path:
        return self.root / "superseded" / _name(run)

    @staticmethod
    def _run_in(folder: Path) -> Run | None:
        try:
            return Record.parse((folder / RECORD).read_bytes(), folder).run
        except (FileNotFoundError, InputError):
            return None


def _name(run: Run) -> str:
    return fingerprint(run.model_dump_json())


def _move(folder: Path, to: Path) -> None:
    """Whatever is at `to` is the same result, or the log of a run that failed."""
    shutil.rmtree(to, ignore_errors=True)
    to.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(to)
