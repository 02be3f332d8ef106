"""The records that a leaderboard folder keeps: a file for each board, a line for each run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from shiftbench.benchmark.results.records import Board, Record, of_other_code
from shiftbench.benchmark.results.runs_folder import board_name
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.files import atomically
from shiftbench.datamodules.protocol import PROTOCOL_VERSION
from shiftbench.methods.catalogue.spec import MethodSpec
from shiftbench.methods.index import built_in
from shiftbench.sources import ROOT

FOLDER = (ROOT / "leaderboards").resolve()


def read(folder: Path | None = None, board: Board | None = None) -> tuple[list[Record], list[str]]:
    """The records that still count, and a message for each line that cannot be read."""
    folder = folder or FOLDER
    wanted = [_file(folder, board)] if board else sorted(folder.glob("records/*.jsonl"))
    found = [it for file in wanted for _, it in _lines(file)]
    methods = built_in()
    records = [it for it in found if isinstance(it, Record) and _counts(it, methods)]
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
    """Return a board's lines with the new records among them. Older lines stay as they are."""
    old = list(_lines(file))
    lines = [*old, *((record.model_dump_json().encode(), record) for record in new)]
    methods = built_in()
    readable = [(line, record) for line, record in lines if isinstance(record, Record)]
    readable.sort(key=lambda pair: _counts(pair[1], methods))  # One that counts wins its cell.
    cells = {record.run.cell: (line, record) for line, record in readable}
    counting = [record for _, record in cells.values() if _counts(record, methods)]
    if others := {record.run.row for record in counting if record.run.data != new[0].run.data}:
        raise InputError(
            f"{file} has {some(others)} from other images, features or weights than the new "
            "results. Run those rows again too, or name another --folder."
        )
    # A built-in method goes by its version, and only records of the present one count.
    for row in sorted({record.run.row for record in new if record.run.method not in methods}):
        if stale := of_other_code(record for record in counting if record.run.row == row):
            raise InputError(
                f"In {file}, the row of {row} would mix two versions of its code, as these cells "
                f"are older: {some([str(record.run) for record in stale], 3)}. Run them again "
                "too, delete their lines, or name another --folder."
            )
    kept = [line for line, _ in sorted(cells.values(), key=lambda cell: cell[1].order)]
    return b"\n".join([*kept, *(line for line, fault in old if isinstance(fault, str)), b""])


def _file(folder: Path, board: Board) -> Path:
    return folder / "records" / f"{board_name(board)}.jsonl"


def _lines(file: Path) -> Iterator[tuple[bytes, Record | str]]:
    for number, line in enumerate(file.read_bytes().splitlines() if file.exists() else [], 1):
        try:
            if line.strip():
                yield line, Record.parse(line, f"{file}, line {number},")
        except InputError as error:
            yield line, str(error)


def _counts(record: Record, methods: Mapping[str, MethodSpec]) -> bool:
    """A record counts until its method's or the protocol's version is raised."""
    method = methods.get(record.run.method)
    current = method is None or method.version == record.run.method_version
    return current and record.run.protocol_version == PROTOCOL_VERSION
