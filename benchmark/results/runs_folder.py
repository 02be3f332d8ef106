"""The folder that `--out` names."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pandas as pd

from benchmark.results.boards import Standings, standings
from benchmark.results.records import Board, Record, Run, table
from benchmark.results.render import as_markdown
from benchmark.results.text import file_name, write_csv
from datamodules.errors import InputError
from datamodules.files import write_text
from datamodules.hashing import fingerprint

RECORD = "record.json"


def board_name(board: Board) -> str:
    return file_name(*dict(board).values())


@dataclass(frozen=True)
class RunsFolder:
    """`<board>/<method>/<pair and seed>/` holds a run, which is finished once it has a record."""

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

    def has(self, run: Run) -> bool:
        return (self.of(run) / RECORD).exists()

    def read(self) -> tuple[dict[Path, Record], list[str]]:
        """The records by folder, and a message for each that cannot be read."""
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
        wanted = {self.of(run): run for run in runs}
        data = {run.board: run.data for run in runs}
        code = {(run.board, run.method): run.code for run in runs}
        found = {folder: record.run for folder, record in self.read()[0].items()}
        stale = {
            folder: old
            for folder, old in found.items()
            if wanted.get(folder, old) != old
            or data.get(old.board, old.data) != old.data
            or code.get((old.board, old.method), old.code) != old.code
        }
        for folder, old in stale.items():
            self._move(folder, self._superseded(old))
        for folder, run in wanted.items():
            if folder not in found and self.has(run):
                self._move(folder, self.root / "superseded" / f"unreadable-{uuid4().hex[:8]}")
            if not self.has(run) and self._superseded(run).exists():
                self._move(self._superseded(run), folder)
        return len(stale)

    def save(self, record: Record, predictions: pd.DataFrame) -> None:
        folder = self.of(record.run)
        write_csv(folder / "predictions.csv", predictions)
        (folder / "error.log").unlink(missing_ok=True)
        write_text(folder / RECORD, record.model_dump_json(indent=1) + "\n")

    def save_failure(self, run: Run, log: str) -> Path:
        write_text(self.of(run) / "error.log", log)
        return self.of(run) / "error.log"

    def write_tables(self, records: Sequence[Record]) -> list[Standings]:
        write_csv(self.root / "results.csv", table(records))
        boards = {self.root / board_name(its.board) / "board.md": its for its in standings(records)}
        for emptied in set(self.root.glob("*+*/board.md")) - set(boards):
            emptied.unlink()
        for file, board in boards.items():
            write_text(file, as_markdown(board))
        return list(boards.values())

    def _superseded(self, run: Run) -> Path:
        return self.root / "superseded" / fingerprint(run.model_dump_json())

    @staticmethod
    def _move(folder: Path, to: Path) -> None:
        """Whatever is at `to` is the same result, or the remains of a run that did not finish."""
        shutil.rmtree(to, ignore_errors=True)
        to.parent.mkdir(parents=True, exist_ok=True)
        folder.rename(to)
