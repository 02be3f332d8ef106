"""The committed records, and the tables that are generated from them."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from benchmark.results.boards import standings
from benchmark.results.records import PROTOCOL_VERSION, Record
from benchmark.results.render import as_markdown, show
from benchmark.results.runs_folder import RunsFolder, board_name
from benchmark.terminal import console
from datamodules.errors import InputError
from datamodules.files import write_text
from methods.core.registry import registered

COMMITTED = Path(str(files("leaderboards")))
HEADING = """# Leaderboards

`make leaderboard` writes this page from `records/`. Every figure is from a run of this code.
"""


def update(folder: Path | None, add: Path | None) -> None:
    """Take in a sweep's results, each replacing an earlier one of its cell, and show the boards."""
    folder = folder or COMMITTED
    page = folder / "README.md"
    if page.exists() and not page.read_bytes().startswith(HEADING.splitlines()[0].encode()):
        raise InputError(f"{page} is not a leaderboard page. Name another --folder.")
    records = read(folder)
    if add:
        new, faults = RunsFolder(add).read()
        if faults or not new:
            raise InputError("\n".join(faults) or f"{add} holds no results. Name a sweep's --out.")
        cells = {
            (record.run.board, record.run.cell): record for record in [*records, *new.values()]
        }
        records = sorted(cells.values(), key=lambda record: record.order)
        for board in {record.run.board for record in new.values()}:
            lines = [f"{r.model_dump_json()}\n" for r in records if r.run.board == board]
            write_text(folder / "records" / f"{board_name(board)}.jsonl", "".join(lines))
    if not records:
        raise InputError(f"{folder} holds no records. Take some in with --add runs.")
    if not page.exists() or page.read_text("utf-8") != as_page(records):
        write_text(page, as_page(records))
    for table in standings(valid(records)):
        show(table, console())


def read(folder: Path) -> list[Record]:
    return [
        Record.parse(line, f"{file}, line {number},")
        for file in sorted(folder.glob("records/*.jsonl"))
        for number, line in enumerate(file.read_bytes().splitlines(), 1)
        if line.strip()
    ]


def as_page(records: Sequence[Record]) -> str:
    notes = tomllib.loads((COMMITTED / "notes.toml").read_text("utf-8"))
    sections = [HEADING]
    for table in standings(valid(records)):
        names = dict(table.board).values()
        sections += [as_markdown(table), *(f"{notes[name]}\n" for name in notes if name in names)]
    return "\n".join(sections)


def valid(records: Sequence[Record]) -> list[Record]:
    return list(filter(_valid, records))


def _valid(record: Record) -> bool:
    """A committed record counts until its method's or the protocol's version is raised."""
    method = registered().get(record.run.method)
    current = method is None or method.version == record.run.method_version
    return current and record.run.protocol_version == PROTOCOL_VERSION
