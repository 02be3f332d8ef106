"""Other people's figures, from `published.csv`. They are shown beside ours and never ranked."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Pair
from shiftbench.datamodules.datasets.catalogue import cards

Problem = tuple[str, str, str]
"""A dataset, a setting and a split."""


@dataclass(frozen=True)
class Published:
    """One source's figures for one method on one problem."""

    problem: Problem
    track: str
    backbone: str
    method: str
    selected: str
    """Whether target labels chose the epoch: yes, no or not stated."""
    source: str
    means: dict[str, float] = field(default_factory=dict, compare=False)
    """By metric, as the source prints them."""
    cells: dict[str, dict[Pair, float]] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return self.method + " †" * (self.selected == "yes")


@cache
def published() -> list[Published]:
    found: dict[Published, Published] = {}
    with (committed.FOLDER / "published.csv").open(encoding="utf-8") as file:
        for line in csv.DictReader(file):
            problem = problem_of(line["dataset"], line["setting"], line["split"])
            model = line["track"], line["backbone"], line["method"]
            row = Published(problem, *model, line["selected"], line["source"])
            row = found.setdefault(row, row)
            if line["value"]:
                row.means[line["metric"]] = float(line["value"])
            cells = (cell.replace("=", ":").split(":") for cell in line["pairs"].split())
            row.cells[line["metric"]] = {(s, t): float(value) for s, t, value in cells}
    return list(found)


def problem_of(dataset: str, setting: str, split: str) -> Problem:
    """Of the names that one split has, the first."""
    named = cards()[dataset].splits.get(setting, {}) if dataset in cards() else {}
    same = (name for name, it in named.items() if replace(it, name=split) == named.get(split))
    return dataset, setting, next(same, split)


def citations(rows: Iterable[Published]) -> dict[str, int]:
    """A number for each source."""
    return {source: i for i, source in enumerate(sorted({row.source for row in rows}), 1)}
