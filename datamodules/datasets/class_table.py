"""`classes.csv`: the WordNet id of each class, and whether the source knows it."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from datamodules.datasets.lists import read_text
from datamodules.errors import InputError
from datamodules.names import Names

FORMAT = "Its header must name the columns name, wnid and, if you like, known."


@dataclass(frozen=True)
class ClassTable:
    wnids: dict[str, str]
    known: dict[str, bool]
    """Empty if the file has no such column."""


def read_class_table(file: Path, classes: Sequence[str]) -> ClassTable:
    text = read_text(file)
    # The header tells the separator, and any lines of title above it are passed over.
    start = re.search(r"(?im)^(?=.*\bname\b)(?=.*\bwnid\b).*?([,;\t|])", text)
    if start is None:
        raise InputError(f"Cannot read {file}. {FORMAT}")
    lines = csv.reader(
        io.StringIO(text[start.start() :]), delimiter=start[1], skipinitialspace=True
    )
    above = text.count("\n", 0, start.start())
    header = [cell.strip().lower() for cell in next(lines)]
    if not {"name", "wnid"} <= set(header):
        raise InputError(f"Cannot read {file}. {FORMAT}")

    table, names = ClassTable({}, {}), Names(classes)
    for line in lines:
        row = dict.fromkeys(header, "") | dict(zip(header, map(str.strip, line), strict=False))
        if not (row["name"] or row["wnid"]):
            continue
        where = f"{file}, line {above + lines.line_num}"
        name, wnid = names.find(row["name"]), row["wnid"].lower()
        if name is None:
            raise InputError(f"{where}: no domain has the class {row['name']!r}.")
        if not re.fullmatch(r"n\d{8}", wnid):
            raise InputError(f"{where}: {wnid!r} is not a WordNet 3.0 id such as n02129604.")
        if table.wnids.setdefault(name, wnid) != wnid:
            raise InputError(f"{where}: {name} had another id before. Keep one.")
        if "known" in row:
            try:
                table.known[name] = TypeAdapter(bool).validate_python(
                    row["known"].removesuffix(".0")
                )
            except ValidationError:
                raise InputError(f"{where}: known must be 1 or 0, not {row['known']!r}.") from None
    return table
