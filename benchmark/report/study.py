"""A study's table and plot."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure as Canvas

from shiftbench.benchmark.report import terminal
from shiftbench.benchmark.report.tables import markdown_table
from shiftbench.benchmark.results.boards import Figure
from shiftbench.benchmark.results.text import file_name, markdown, write_csv
from shiftbench.datamodules.files import atomically, write_text


@dataclass(frozen=True)
class Findings:
    title: str
    measure: str
    values: pd.DataFrame
    """One line for each run, with the columns `row, column, seed, value` among others."""
    name: tuple[str, ...]
    """What tells its files from those of other data or budgets."""
    along: str | None = None
    """What the columns count, if they are numbers to draw lines along."""
    baseline: str | None = None
    """A row that the others are shown as gains on."""


def save(findings: Findings, folder: Path) -> Path:
    """Print the table, and write it as Markdown, the runs as CSV and the plot as PNG."""
    by_seed = findings.values.groupby(["row", "column", "seed"], sort=False).value.mean()
    by_cell = by_seed.groupby(["row", "column"], sort=False)
    cells = {key: Figure.of(list(values)) for key, values in by_cell}
    rows, columns = findings.values.row.unique(), findings.values.column.unique()
    means = by_cell.mean().unstack().loc[rows, columns]
    if findings.baseline:
        means = means - means.loc[findings.baseline]

    def cell(row: str, column: str) -> str:
        if (row, column) not in cells:
            return "–"
        gain = findings.baseline not in (None, row)
        return f"{cells[row, column]}" + f" ({means.loc[row, column]:+.1f})" * gain

    header = [findings.along or "", *map(str, columns)]
    lines = [[row, *(cell(row, column) for column in columns)] for row in rows]
    caption = f"{findings.measure}, in per cent: means over pairs, ± the deviation over seeds."
    caption += f" In brackets is the gain on {findings.baseline}." * bool(findings.baseline)
    out = terminal.console()
    out.print(f"\n{findings.title}", style="bold")
    terminal.print_table(out, header, lines)
    out.print(f"\n{caption}", style="dim")

    stem = folder / file_name(*findings.name)
    page = [f"## {markdown(findings.title)}", markdown_table(header, lines, 0), markdown(caption)]
    write_text(Path(f"{stem}.md"), "\n\n".join(page) + "\n")
    write_csv(Path(f"{stem}.csv"), findings.values)
    with atomically(Path(f"{stem}.png")) as draft:
        _plot(findings, means).savefig(draft, dpi=130)
    return stem


def _plot(findings: Findings, means: pd.DataFrame) -> Canvas:
    def plain(text: object) -> str:
        return str(text).replace("$", r"\$")

    means = means.drop(findings.baseline or []).rename(index=plain)
    measure = f"Gain on {findings.baseline}, in points" if findings.baseline else findings.measure
    height = 4.5 if findings.along else 1.8 + 0.11 * len(means) * (2 + len(means.columns))
    canvas = Canvas((8, height), layout="constrained")
    axes = canvas.subplots()
    if findings.along:
        means.T.plot(ax=axes, marker="o", xlabel=findings.along, ylabel=measure, legend=False)
        axes.set_xticks(list(means.columns))
    else:
        means.plot.barh(ax=axes, width=0.8, xlabel=measure, ylabel="", legend=False)
        axes.invert_yaxis()
    axes.grid(axis="y" if findings.along else "x", alpha=0.3)
    axes.set_axisbelow(True)
    canvas.suptitle(plain(findings.title), fontsize=10, wrap=True)
    canvas.legend(loc="outside lower center", ncols=4, frameon=False)
    return canvas
