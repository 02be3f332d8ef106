"""The records that a leaderboard folder keeps: a file for each board, a line for each run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

from benchmark.results.records import PROTOCOL_VERSION, Board, Record
from benchmark.results.runs_folder import board_name
from datamodules.errors import InputError, some
from datamodules.files import atomically
from methods.core.registry import registered

FOLDER = Path(str(files("leaderboards")))


def read(folder: Path | None = None, board: Board | None = None) -> tuple[list[Record], list[str]]:
    """The records that still count, and a message for each line that cannot be read."""
    folder = folder or FOLDER
    wanted = [_file(folder, board)] if board else sorted(folder.glob("records/*.jsonl"))
    found = [it for file in wanted for _, it in _lines(file)]
    records = [it for it in found if isinstance(it, Record) and _counts(it)]
    return records, [it for it in found if isinstance(it, str)]


def add(folder: Path, records: Iterable[Record]) -> None:
    """Each replaces an earlier one of its cell. A line that cannot be read is left as it is."""
    boards = defaultdict(list)
    for record in records:
        boards[record.run.board].append(record)
    contents = {board: _merged(_file(folder, board), new) for board, new in boards.items()}
    for board, content in contents.items():
        with atomically(_file(folder, board)) as draft:
            draft.write_bytes(content)


def _merged(file: Path, new: list[Record]) -> bytes:
    lines = list(_lines(file))
    cells = {it.run.cell: it for it in [*(it for _, it in lines), *new] if isinstance(it, Record)}
    data = new[0].run.data
    if others := {it.run.row for it in cells.values() if it.run.data != data and _counts(it)}:
        raise InputError(
            f"{file} has {some(others)} from other images, features or weights than the new "
            "results. Run those rows again too, or name another --folder."
        )
    kept = [it.model_dump_json().encode() for it in sorted(cells.values(), key=lambda r: r.order)]
    return b"\n".join([*kept, *(line for line, it in lines if isinstance(it, str)), b""])


def _file(folder: Path, board: Board) -> Path:
    return folder / "records" / f"{board_name(board)}.jsonl"


def _lines(file: Path) -> Iterator[tuple[bytes, Record | str]]:
    for number, line in enumerate(file.read_bytes().splitlines() if file.exists() else [], 1):
        try:
            if line.strip():
                yield line, Record.parse(line, f"{file}, line {number},")
        except InputError as error:
            yield line, str(error)


def _counts(record: Record) -> bool:
    """It does until its method's or the protocol's version is raised."""
    method = registered().get(record.run.method)
    current = method is None or method.version == record.run.method_version
    return current and record.run.protocol_version == PROTOCOL_VERSION
