"""The leaderboards as one HTML file that needs no network. `templates/` has its script."""

from collections.abc import Sequence
from typing import Any

from shiftbench.benchmark.report.html import render
from shiftbench.benchmark.report.leaderboard import rerun
from shiftbench.benchmark.report.leaderboard.published import citations
from shiftbench.benchmark.report.leaderboard.sections import PUBLISHED, Section, notes
from shiftbench.benchmark.report.tables import METRIC_NAMES, pair_names, short_pairs, title
from shiftbench.benchmark.results.boards import Figure, Pair, Standings


def html_page(sections: Sequence[Section]) -> str:
    cited = citations(row for section in sections for row in section.published)
    tables: list[dict[str, Any]] = []
    for section in sections:
        tables += map(_ours, section.boards)
        tables += [_theirs(section, cited)] if section.published else []
    data = {"tables": tables, "metrics": METRIC_NAMES}
    return render("leaderboard.html", data=data, sources=cited)


def _figure(figure: Figure | None) -> list[float] | None:
    """The mean, and half the width of its interval if it has one."""
    values = [figure.mean, figure.interval] if figure else []
    return [round(value, 3) for value in values if value is not None] or None


def _pairs(pairs: Sequence[Pair], names: Sequence[str]) -> list[list[str]]:
    return [[name, *pair] for name, pair in zip(names, pairs, strict=True)]


def _ours(table: Standings) -> dict[str, Any]:
    board = table.board
    rows = [
        {
            "name": row.name,
            "rank": row.rank,
            "track": board.track,
            "backbone": board.backbone,
            "seeds": row.seed_range,
            "seconds": round(row.seconds, 3),
            "command": rerun.command(row.records),
            "means": {metric: _figure(figure) for metric, figure in row.means.items()},
            "cells": {
                metric: [_figure(cells.get(pair)) for pair in table.pairs]
                for metric, cells in row.by_metric.items()
            },
        }
        for row in table.rows
    ]
    about = {"title": title(table), "setting": board.setting, "dataset": board.dataset}
    pairs = _pairs(table.pairs, pair_names(table))
    return about | {"metrics": table.metrics, "pairs": pairs, "notes": notes(table), "rows": rows}


def _theirs(section: Section, cited: dict[str, int]) -> dict[str, Any]:
    pairs, (dataset, setting, _) = section.published_pairs, section.problem
    rows = [
        {
            "name": row.name,
            "track": row.track,
            "backbone": row.backbone,
            "source": cited[row.source],
            "means": {metric: [mean] for metric, mean in row.means.items()},
            "cells": {
                metric: [[cells[pair]] if pair in cells else None for pair in pairs]
                for metric, cells in row.cells.items()
            },
        }
        for row in section.published
    ]
    filling = [f"To make our board: {rerun.filling(section.problem)}"] * (not section.boards)
    return {
        "title": section.published_title,
        "setting": setting,
        "dataset": dataset,
        "published": True,
        "metrics": section.metrics,
        "pairs": _pairs(pairs, short_pairs(pairs)),
        "notes": [PUBLISHED, *filling],
        "rows": rows,
    }
