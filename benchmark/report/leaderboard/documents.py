"""The leaderboards as Markdown, LaTeX and CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from shiftbench.benchmark.report.latex import PREAMBLE, as_latex, latex, latex_table
from shiftbench.benchmark.report.leaderboard import rerun
from shiftbench.benchmark.report.leaderboard.published import citations
from shiftbench.benchmark.report.leaderboard.sections import PUBLISHED, Section, notes
from shiftbench.benchmark.report.tables import as_markdown, markdown_table
from shiftbench.benchmark.results.text import as_csv, markdown

HEADING = "# Leaderboards"
INTRODUCTION = f"""`shiftbench leaderboard` writes this page from `records/`, and the same as a
[page with filters and plots](index.html), as [CSV](leaderboard.csv) and as
[LaTeX](leaderboard.tex). Every ranked figure is from a run of this code.
{PUBLISHED}
"""


def markdown_page(sections: Sequence[Section]) -> str:
    cited = citations(row for section in sections for row in section.published)
    parts = [f"{HEADING}\n", INTRODUCTION]
    for section in sections:
        for table in section.boards:
            parts += [as_markdown(table), *(f"{note}\n" for note in notes(table))]
        if section.published:
            header, *rows = section.published_grid(cited)
            parts += [f"## {markdown(section.published_title)}\n"]
            parts += [markdown_table(header, rows, 0, 1, 2, 3) + "\n"]
        if not section.boards:
            parts += [f"To make our board: `{rerun.filling(section.problem)}`\n"]
    sources = [f"{number}. {markdown(source)}\n" for source, number in cited.items()]
    return "\n".join(parts + ["## Sources\n", "".join(sources)] * bool(sources))


def latex_document(sections: Sequence[Section]) -> str:
    """It compiles as it is, and each table can be copied out."""
    cited = citations(row for section in sections for row in section.published)
    parts = [r"\documentclass{article}", r"\usepackage[margin=15mm]{geometry}"]
    parts += [PREAMBLE + r"\usepackage{booktabs,graphicx}", r"\begin{document}"]
    for section in sections:
        parts += map(as_latex, section.boards)
        if section.published:
            header, *rows = section.published_grid(cited)
            cells = [list(map(latex, row)) for row in rows]
            parts += [
                latex_table(f"{section.published_title}. {PUBLISHED}", header, cells, 0, 1, 2)
            ]
        parts += [r"\clearpage"]
    parts += [rf"\noindent{latex(f'[{n}] {source}')}\par" for source, n in cited.items()]
    return "\n".join([*parts, r"\end{document}", ""])


def csv_table(sections: Sequence[Section]) -> str:
    frame = pd.DataFrame(line for section in sections for line in _lines(section))
    return as_csv(frame.astype({"rank": "Int64"}).round(2))


def _lines(section: Section) -> Iterator[dict[str, Any]]:
    """A line for each row and metric. Pairs are in one column, as each dataset has its own."""
    for table in section.boards:
        for row in table.rows:
            for metric in table.metrics:
                mean, cells = row.means.get(metric), row.by_metric[metric].items()
                yield dict(table.board) | {
                    "method": row.name,
                    "origin": "ours",
                    "rank": row.rank,
                    "metric": metric,
                    "mean": mean and mean.mean,
                    "deviation": mean and mean.deviation,
                    "interval": mean and mean.interval,
                    "seeds": str(row.seeds[0]),
                    "seconds": row.seconds,
                    "pairs": " ".join(f"{':'.join(pair)}={it.mean:.2f}" for pair, it in cells),
                }
    dataset, setting, split = section.problem
    for theirs in section.published:
        for metric, figures in theirs.cells.items():
            yield {"setting": setting, "dataset": dataset, "split": split} | {
                "track": theirs.track,
                "backbone": theirs.backbone,
                "method": theirs.method,
                "origin": "published",
                "metric": metric,
                "mean": theirs.means.get(metric),
                "pairs": " ".join(f"{':'.join(pair)}={it}" for pair, it in figures.items()),
                "chosen_by_target_labels": theirs.selected,
                "source": theirs.source,
            }
