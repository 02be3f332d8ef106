"""Show a board in the terminal and in Markdown."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from benchmark.results.boards import Standings
from benchmark.results.text import markdown

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "class_accuracy": "Class mean",
    "accuracy_with_rejection": "With rejection",
    "h_score": "H-score",
    "os": "OS",
    "os_star": "OS*",
    "unk": "UNK",
}


def show(table: Standings, console: Console) -> None:
    """Print the board whole. A terminal that is too narrow gets the pairs in a second table."""
    header, *rows = _grid(table)
    everything = range(len(header))
    by_pair = everything[-len(table.pairs) :]

    def layout(columns: range | list[int]) -> Table:
        heads = [Column(Text(header[i]), justify="left" if i == 1 else "right") for i in columns]
        grid = Table(*heads, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for row in rows:
            grid.add_row(*(Text(row[i], "bold" if i == 2 else "") for i in columns))
        return grid

    def width(grid: Table) -> int:
        return console.measure(grid, options=console.options.update_width(10_000)).maximum

    grids = [layout(everything)]
    if console.is_terminal and width(grids[0]) > console.width:
        grids = [layout(everything[: by_pair.start]), layout([1, *by_pair])]
    console.print(Text(f"\n{_title(table)}", "bold"), soft_wrap=True)
    for grid in grids:
        grid.width = width(grid)  # Never squeeze a figure into an ellipsis.
        console.print()
        console.print(grid, crop=False)
    console.print(Text(f"\n{_caption(table)}", "dim"), soft_wrap=True)


def as_markdown(table: Standings) -> str:
    header, *rows = ([markdown(cell) for cell in line] for line in _grid(table))
    rule = [":--" if i == 1 else "--:" for i in range(len(header))]
    lines = [f"| {' | '.join(line)} |" for line in [header, rule, *rows]]
    return "\n".join(
        [f"## {markdown(_title(table))}", "", *lines, "", markdown(_caption(table)), ""]
    )


def _title(table: Standings) -> str:
    board = table.board
    return (
        f"{board.dataset}, {board.setting} (split {board.split}, {table.classes}), "
        f"{board.track} {board.backbone}, {board.budget} budget"
    )


def _caption(table: Standings) -> str:
    pairs = f"means over {len(table.pairs)} pairs" if len(table.pairs) > 1 else "one pair"
    legend = ", ".join(f"{s} {name}" for name, s in _initials(table).items() if s != name)
    return (
        f"Per cent at the last step; {pairs}; ± is the deviation over seeds. "
        f"Pairs show the {METRIC_NAMES[table.metrics[0]]}{f' ({legend})' if legend else ''}."
    )


def _initials(table: Standings) -> dict[str, str]:
    """The shortest beginnings that tell the domains apart."""
    names = sorted({name for pair in table.pairs for name in pair})
    for length in (1, 2):
        short = {name: name[:length].capitalize() for name in names}
        if len(set(short.values())) == len(names):
            return short
    return {name: name for name in names}


def _grid(table: Standings) -> list[list[str]]:
    short = _initials(table)
    metrics = [METRIC_NAMES[metric] for metric in table.metrics]
    pairs = [f"{short[source]}→{short[target]}" for source, target in table.pairs]
    return [["#", "Method", *metrics, "Seeds", "s/run", *pairs]] + [
        [
            str(row.rank or "–"),
            row.name,
            *(str(row.means.get(metric, "–")) for metric in table.metrics),
            "–".join(map(str, dict.fromkeys(row.seeds))),
            f"{row.seconds:.1f}",
            *(str(row.cells.get(pair, "–")) for pair in table.pairs),
        ]
        for row in table.rows
    ]
