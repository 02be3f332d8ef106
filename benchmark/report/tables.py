"""Show a board in the terminal and in Markdown."""

from collections.abc import Sequence

import pandas as pd
from rich.console import Console
from rich.text import Text

from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.results.boards import Pair, Standings
from shiftbench.benchmark.results.text import markdown
from shiftbench.datamodules.settings import find_setting

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "class_accuracy": "Class mean",
    "accuracy_with_rejection": "With rejection",
    "known_accuracy": "Known",
    "unknown_accuracy": "Unknown",
    "h_score": "H-score",
    "os": "OS",
    "os_star": "OS*",
    "unk": "UNK",
}


def show(table: Standings, out: Console) -> None:
    """Print a board. A terminal that is too narrow gets the pairs in a second table."""
    header, *rows = _grid(table)
    first_pair = len(header) - len(table.pairs)
    out.print(Text(f"\n{title(table)}", "bold"), soft_wrap=True)
    if out.is_terminal and (terminal.layout(out, header, rows).width or 0) > out.width:
        terminal.print_table(out, header[:first_pair], [row[:first_pair] for row in rows], [1])
        names_and_pairs = [[line[1], *line[first_pair:]] for line in [header, *rows]]
        terminal.print_table(out, names_and_pairs[0], names_and_pairs[1:])
    else:
        terminal.print_table(out, header, rows, [1])
    out.print(Text(f"\n{caption(table)}", "dim"), soft_wrap=True)


def as_markdown(table: Standings) -> str:
    header, *rows = _grid(table)
    parts = (
        f"## {markdown(title(table))}",
        markdown_table(header, rows, 1),
        markdown(caption(table)),
    )
    return "\n\n".join(parts) + "\n"


def as_frame(table: Standings) -> pd.DataFrame:
    """The board's figures as numbers, without their deviations."""
    return pd.DataFrame(
        {"rank": row.rank, "method": row.name, "seeds": row.seeds[0], "seconds": row.seconds}
        | {metric: row.means[metric].mean if row.means else None for metric in table.metrics}
        | {":".join(p): row.cells[p].mean if p in row.cells else None for p in table.pairs}
        for row in table.rows
    )


def markdown_table(header: list[str], rows: list[list[str]], *text_columns: int) -> str:
    rule = [":--" if i in text_columns else "--:" for i in range(len(header))]
    first, *rest = ([markdown(cell) for cell in line] for line in [header, *rows])
    return "\n".join(f"| {' | '.join(line)} |" for line in [first, rule, *rest])


def title(table: Standings) -> str:
    board = table.board
    return (
        f"{board.dataset}, {board.setting} (split {board.split}, {table.classes}), "
        f"{board.track} {board.backbone}, {board.budget} budget"
    )


def caption(table: Standings) -> str:
    pairs = f"means over {len(table.pairs)} pairs" if len(table.pairs) > 1 else "one pair"
    legend = ", ".join(f"{s} {name}" for name, s in _initials(table.pairs).items() if s != name)
    return (
        f"Per cent at the last step; {pairs}; ± is the deviation over seeds. "
        f"Pairs show the {METRIC_NAMES[table.metrics[0]]}{f' ({legend})' if legend else ''}."
    )


def pair_names(table: Standings) -> list[str]:
    return short_pairs(table.pairs, "↔" if find_setting(table.board.setting).symmetric else "→")


def short_pairs(pairs: Sequence[Pair], arrow: str = "→") -> list[str]:
    short = _initials(pairs)
    return [f"{short[source]}{arrow}{short[target]}" for source, target in pairs]


def _initials(pairs: Sequence[Pair]) -> dict[str, str]:
    """The shortest beginnings that tell the domains apart."""
    names = sorted({name for pair in pairs for name in pair})
    for length in (1, 2):
        short = {name: name[:length].capitalize() for name in names}
        if len(set(short.values())) == len(names):
            return short
    return {name: name for name in names}


def _grid(table: Standings) -> list[list[str]]:
    metrics = [METRIC_NAMES[metric] for metric in table.metrics]
    return [["#", "Method", *metrics, "Seeds", "s/run", *pair_names(table)]] + [
        [
            str(row.rank or "–"),
            row.name,
            *(str(row.means.get(metric, "–")) for metric in table.metrics),
            row.seed_range,
            f"{row.seconds:.1f}" if row.seconds else "–",
            *(str(row.cells.get(pair, "–")) for pair in table.pairs),
        ]
        for row in table.rows
    ]
