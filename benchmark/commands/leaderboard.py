"""`shiftbench leaderboard`."""

from collections.abc import Sequence
from pathlib import Path

from shiftbench.benchmark.report.leaderboard.documents import (
    HEADING,
    csv_table,
    latex_document,
    markdown_page,
)
from shiftbench.benchmark.report.leaderboard.page import html_page
from shiftbench.benchmark.report.leaderboard.sections import Section, sections
from shiftbench.benchmark.report.tables import show
from shiftbench.benchmark.report.terminal import console
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.runs_folder import RunsFolder
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import refuse_foreign, write_text

MARKS = {
    "README.md": f"(?s)^.{{0,400}}{HEADING}",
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
        message = f"{out / name} is not a leaderboard page. Name another folder."
        refuse_foreign(out / name, mark, message)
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
