"""A board as a LaTeX table. It needs the packages booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Sequence

from shiftbench.benchmark.report.tables import METRIC_NAMES, caption, pair_names, title
from shiftbench.benchmark.results.boards import Figure, Standings

PREAMBLE = "% This needs \\usepackage{booktabs,graphicx}.\n"
SPELLED = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    "[": "{[}",
    "*": "{*}",
    "–": r"\textendash{}",
    "→": r"$\rightarrow$",
    "↔": r"$\leftrightarrow$",
    "±": r"$\pm$",
    "†": r"\dag{}",
}
NOT_IN_OT1 = "ÐðÞþ«»"


def latex(text: str) -> str:
    """What plain pdfLaTeX has no letter for is written as its code point."""

    def spell(c: str) -> str:
        known = " " <= c <= "~" or ("À" <= c <= "ÿ" and c not in NOT_IN_OT1)
        return SPELLED.get(c, c if known else f"{{[}}U+{ord(c):04X}]")

    plain = " ".join(unicodedata.normalize("NFC", text).splitlines())
    return re.sub(r"(?<=-)(?=-)", "{}", "".join(map(spell, plain)))


def as_latex(table: Standings) -> str:
    """The best of each column is in bold, among the rows that have a rank."""
    columns = [[row.cells.get(pair) for row in table.rows] for pair in table.pairs]
    columns += [[row.means.get(metric) for row in table.rows] for metric in table.metrics]
    ranked = [row.rank is not None for row in table.rows]
    cells = zip(*(_column(figures, ranked) for figures in columns), strict=True)
    rows = [[latex(row.name), *its] for row, its in zip(table.rows, cells, strict=True)]
    header = ["Method", *pair_names(table), *(METRIC_NAMES[metric] for metric in table.metrics)]
    return latex_table(f"{title(table)}. {caption(table)}", header, rows, 0)


def latex_table(
    legend: str, header: Sequence[str], rows: Sequence[Sequence[str]], *text_columns: int
) -> str:
    """The rows are LaTeX already. A table that is too wide for the page is shrunk to fit."""
    form = "".join("l" if i in text_columns else "r" for i in range(len(header)))
    first, *rest = (" & ".join(line) + r" \\" for line in [list(map(latex, header)), *rows])
    lines = [
        r"\begin{table}[htbp]",
        rf"\centering\caption{{{latex(legend)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{form}}}",
        *(r"\toprule", first, r"\midrule", *rest, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _column(figures: Sequence[Figure | None], ranked: Sequence[bool]) -> list[str]:
    shown = [
        round(it.mean, 1) if it and rank else None for it, rank in zip(figures, ranked, strict=True)
    ]
    best = max((mean for mean in shown if mean is not None), default=-1)
    cells = []
    for figure, mean in zip(figures, shown, strict=True):
        value, _, deviation = str(figure or "--").partition(" ± ")
        value = rf"\textbf{{{value}}}" if mean == best else value
        cells.append(value + rf"{{\scriptsize$\,\pm${deviation}}}" * bool(deviation))
    return cells
