"""What every format shows: for each problem, our boards and then the published figures."""

import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from shiftbench.benchmark.report.leaderboard.published import (
    Problem,
    Published,
    problem_of,
    published,
)
from shiftbench.benchmark.report.tables import METRIC_NAMES
from shiftbench.benchmark.results import committed
from shiftbench.benchmark.results.boards import Pair, Standings, metrics_of, standings
from shiftbench.benchmark.results.records import Record
from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.settings import SETTINGS

PUBLISHED = (
    "Published figures were not run here, and are not ranked with ours. † marks those for which "
    "target labels chose the epoch."
)
FIRST = ("office31", "officehome", "visda")


@dataclass(frozen=True)
class Section:
    problem: Problem
    boards: list[Standings]
    published: list[Published]

    @property
    def metrics(self) -> tuple[str, ...]:
        return metrics_of(*self.problem[:2])

    @property
    def published_pairs(self) -> list[Pair]:
        return sorted(
            {pair for row in self.published for its in row.cells.values() for pair in its}
        )

    @property
    def published_title(self) -> str:
        dataset, setting, split = self.problem
        counts = cards()[dataset].splits[setting][split].counts
        return f"{dataset}, {setting} (split {split}, {counts}), published"

    def published_grid(self, citations: dict[str, int]) -> list[list[str]]:
        """With its header. The means only."""
        metrics = [m for m in self.metrics if any(m in row.means for row in self.published)]
        return [
            ["Method", "Track", "Backbone", "Source", *map(METRIC_NAMES.__getitem__, metrics)]
        ] + [
            [row.name, row.track, row.backbone, f"[{citations[row.source]}]"]
            + [f"{row.means[metric]:.1f}" if metric in row.means else "–" for metric in metrics]
            for row in self.published
            if row.means
        ]


def sections(records: Iterable[Record], everything: bool) -> list[Section]:
    """With `everything`, also the problems that have only published figures."""
    boards, theirs = defaultdict(list), defaultdict(list)
    for table in standings(records, whole=True):
        boards[problem_of(table.board.dataset, table.board.setting, table.board.split)].append(
            table
        )
    for row in published():
        theirs[row.problem].append(row)

    def place(problem: Problem) -> tuple[object, ...]:
        dataset, setting, split = problem
        splits = list(cards()[dataset].splits.get(setting, ())) if dataset in cards() else []
        rank = FIRST.index(dataset) if dataset in FIRST else len(FIRST)
        return rank, dataset, list(SETTINGS).index(setting), split not in splits[:1], split

    problems = sorted(boards.keys() | (theirs.keys() if everything else set()), key=place)
    return [Section(problem, boards[problem], theirs[problem]) for problem in problems]


def notes(table: Standings) -> list[str]:
    every = tomllib.loads((committed.FOLDER / "notes.toml").read_text("utf-8"))
    names = [*dict(table.board).values(), *(row.name for row in table.rows)]
    return [note for name, note in every.items() if name in names]
