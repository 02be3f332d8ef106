"""`classes.csv`: the WordNet id of each class, and whether the source knows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.names import Names
from shiftbench.datamodules.tables import flag, read_rows


@dataclass(frozen=True)
class ClassTable:
    wnids: dict[str, str]
    known: dict[str, bool]
    """Empty if the file has no such column."""


def read_class_table(file: Path, classes: Sequence[str]) -> ClassTable:
    table, names = ClassTable({}, {}), Names(classes)
    for where, row in read_rows(file, "name", "wnid"):
        name, wnid = names.find(row["name"]), row["wnid"].lower()
        if name is None:
            raise InputError(f"{where}: no domain has the class {row['name']!r}.")
        if not re.fullmatch(r"n\d{8}", wnid):
            raise InputError(f"{where}: {wnid!r} is not a WordNet 3.0 id such as n02129604.")
        if table.wnids.setdefault(name, wnid) != wnid:
            raise InputError(f"{where}: {name} had another id before. Keep one.")
        if "known" in row:
            table.known[name] = flag(row, "known", where)
    return table
