"""Read a CSV file as people save it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shiftbench.datamodules.errors import InputError

FLAG = TypeAdapter(bool)


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 ({error}). Save it as UTF-8.") from None


def read_rows(file: Path, *columns: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells by column. It must have these `columns`."""
    text = read_text(file)
    wanted = " and ".join(columns)
    refusal = InputError(f"Cannot read {file}. Its header must name the columns {wanted}.")
    # The header tells the separator, and any lines of title above it are passed over.
    named = "".join(rf"(?=.*\b{column}\b)" for column in columns)
    if (start := re.search(rf"(?im)^{named}.*?([,;\t|])", text)) is None:
        raise refusal
    lines = csv.reader(
        io.StringIO(text[start.start() :]), delimiter=start[1], skipinitialspace=True
    )
    above = text.count("\n", 0, start.start())
    try:
        numbered = [(above + lines.line_num, line) for line in lines]
    except csv.Error as error:
        raise InputError(f"{file} may have a quote that is never closed ({error}).") from None
    header = [cell.strip().lower() for cell in numbered[0][1]]
    if any(header.count(column) != 1 for column in columns):
        raise refusal
    for number, line in numbered[1:]:
        # Our own files guard a formula with an apostrophe.
        cells = (re.sub(r"^'(?=[=+\-@])", "", cell.strip()) for cell in line)
        row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if any(row[column] for column in columns):
            yield f"{file}, line {number}", row


def flag(row: dict[str, str], column: str, where: str) -> bool:
    try:
        return FLAG.validate_python(row[column].removesuffix(".0"))
    except ValidationError:
        raise InputError(f"{where}: {column} must be 1 or 0, not {row[column]!r}.") from None
