"""Print text and tables in which users' names are never read as markup."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Board:
    """A board as text. The second column has the names, and the last `pairs` the pairs."""

    title: str
    header: list[str]
    rows: list[list[str]]
    pairs: int
    caption: str

    def print(self, out: Console) -> None:
        """A terminal that is too narrow gets the pairs in a second table."""
        header, rows, first_pair = self.header, self.rows, len(self.header) - self.pairs
        out.print(Text(f"\n{self.title}", "bold"), soft_wrap=True)
        if out.is_terminal and (layout(out, header, rows).width or 0) > out.width:
            print_table(out, header[:first_pair], [row[:first_pair] for row in rows], [1])
            names_and_pairs = [[line[1], *line[first_pair:]] for line in [header, *rows]]
            print_table(out, names_and_pairs[0], names_and_pairs[1:])
        else:
            print_table(out, header, rows, [1])
        out.print(Text(f"\n{self.caption}", "dim"), soft_wrap=True)
