"""The records that a leaderboard folder keeps: a file for each board, a line for each run."""

from importlib.resources import files
from pathlib import Path

from benchmark.results.records import Record
from datamodules.errors import InputError

FOLDER = Path(str(files("leaderboards")))


def read(folder: Path = FOLDER) -> tuple[list[Record], list[str]]:
    """The records, and a message for each line that cannot be read."""
    records, faults = [], []
    for file in sorted(folder.glob("records/*.jsonl")):
        for number, line in enumerate(file.read_bytes().splitlines(), 1):
            try:
                records += [Record.parse(line, f"{file}, line {number},")] if line.strip() else []
            except InputError as error:
                faults.append(str(error))
    return records, faults
