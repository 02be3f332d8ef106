"""Keep users' text as text in file names, CSV and Markdown."""

import re
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from shiftbench.datamodules.files import write_text
from shiftbench.datamodules.hashing import fingerprint


def file_name(*parts: str) -> str:
    """One path component that no other parts give, and that no part can climb out of."""
    name = "+".join(quote(part, safe="=,") for part in parts if part)
    name = re.sub(r"^\.", "%2E", name)
    return name if len(name) <= 200 else f"{name[:180]}+{fingerprint(name)}"


def write_csv(file: Path, frame: pd.DataFrame) -> None:
    write_text(file, as_csv(frame))


def as_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    return safe.to_csv(index=False, lineterminator="\n")


def markdown(text: str) -> str:
    """An underscore inside a word is left alone, as Markdown leaves it."""
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.splitlines()))
