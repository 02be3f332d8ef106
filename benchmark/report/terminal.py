"""Print text and tables in which users' names are never read as markup."""

from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def layout(
    out: Console,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    text_columns: Collection[int] = (0,),
) -> Table:
    """A table at its full width, so that no figure is squeezed into an ellipsis."""
    columns = [
        Column(Text(name), justify="left" if i in text_columns else "right")
        for i, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(Text, row))
    table.width = out.measure(table, options=out.options.update_width(10_000)).maximum
    return table


def print_table(
    out: Console,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    text_columns: Collection[int] = (0,),
) -> None:
    out.print()
    out.print(layout(out, header, rows, text_columns), crop=False)
