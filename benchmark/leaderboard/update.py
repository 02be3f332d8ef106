"""`shiftbench leaderboard`."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.leaderboard.documents import HEADING, csv_table, latex_document, markdown_page
from benchmark.leaderboard.page import html_page
from benchmark.leaderboard.sections import Section, sections
from benchmark.results import committed
from benchmark.results.render import show
from benchmark.results.runs_folder import RunsFolder
from benchmark.terminal import console
from datamodules.errors import InputError
from datamodules.files import write_text

MARKS = {
    "README.md": HEADING,
    "leaderboard.csv": "budget,method,origin",
    "leaderboard.tex": "% This needs",
    "index.html": 'content="shiftbench"',
}
"""By which each file is known for ours."""


def update(
    folder: Path | None = None,
    add: Path | None = None,
    out: Path | None = None,
    quiet: bool = False,
) -> None:
    """Take in a sweep's results, write the tables, and show the boards."""
    folder = folder or committed.FOLDER
    out, errors = out or folder, console(stderr=True)
    for name, mark in MARKS.items():
        if (out / name).exists() and mark.encode() not in (out / name).read_bytes()[:400]:
            raise InputError(f"{out / name} is not a leaderboard page. Name another folder.")
    new, unread = RunsFolder(add).read() if add else ({}, [])
    if add and not new:
        raise InputError("\n".join([*unread, f"{add} holds no results. Name a sweep's --out."]))
    committed.add(folder, new.values())
    records, faults = committed.read(folder)
    for fault in unread + faults:
        errors.print(f"Left out of the tables: {fault}")
    if not records:
        raise InputError(f"{folder} holds no records. Take some in with --add runs.")

    shown = sections(records, everything=folder.resolve() == committed.FOLDER.resolve())
    for name, text in documents(shown).items():
        if not (out / name).exists() or (out / name).read_bytes() != text.encode():
            write_text(out / name, text)
    for table in () if quiet else (table for section in shown for table in section.boards):
        show(table, console())
    errors.print(f"\n{', '.join(MARKS)} are in {out}.")


def documents(shown: Sequence[Section]) -> dict[str, str]:
    forms = markdown_page, csv_table, latex_document, html_page
    return {name: form(shown) for name, form in zip(MARKS, forms, strict=True)}
