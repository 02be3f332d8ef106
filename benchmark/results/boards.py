"""Turn records into boards: a row for each method, a column for each pair."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from scipy.special import stdtrit

from shiftbench.benchmark.results.records import Board, Record
from shiftbench.datamodules.datasets.catalogue import INCOMPLETE, cards
from shiftbench.datamodules.settings import find_setting
from shiftbench.datamodules.task import Pair


def half_width(error: float, freedom: float) -> float:
    """Of a 95% t interval, from the standard error."""
    return float(stdtrit(freedom, 0.975)) * error


@dataclass(frozen=True)
class Figure:
    """A mean over seeds, with their sample standard deviation if there are several."""

    mean: float
    deviation: float | None = None
    count: int = 1

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        mean, count = fmean(values), len(values)
        squares = math.fsum((value - mean) ** 2 for value in values)  # `stdev` is 20× slower.
        return cls(mean, math.sqrt(squares / (count - 1)) if count > 1 else None, count)

    @property
    def interval(self) -> float | None:
        if self.deviation is None:
            return None
        return half_width(self.deviation / math.sqrt(self.count), self.count - 1)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.deviation is None else f" ± {self.deviation:.1f}")


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    records: list[Record]
    by_metric: dict[str, dict[Pair, Figure]]
    """The headline comes first."""
    means: dict[str, Figure]
    """Each metric over all the board's pairs. Empty if the row lacks a pair."""
    rank: int | None = None

    @property
    def cells(self) -> dict[Pair, Figure]:
        """The headline metric."""
        return next(iter(self.by_metric.values()))

    @property
    def seeds(self) -> tuple[int, int]:
        """The fewest and the most in a cell."""
        counts = [cell.count for cell in self.cells.values()]
        return min(counts), max(counts)

    @property
    def seed_range(self) -> str:
        return "–".join(map(str, dict.fromkeys(self.seeds)))

    @property
    def seconds(self) -> float:
        return fmean(record.seconds for record in self.records)

    def by_seed(self, metric: str) -> dict[int, float]:
        """The mean over pairs. Empty unless all pairs have the same seeds."""
        values = defaultdict(list)
        for record in self.records:
            values[record.run.seed].append(getattr(record.scores, metric))
        even = all(len(its) == len(self.cells) for its in values.values())
        return {seed: fmean(its) for seed, its in values.items()} if even else {}


@dataclass(frozen=True)
class Standings:
    board: Board
    classes: str
    metrics: tuple[str, ...]
    """The headline comes first."""
    pairs: list[Pair]
    rows: list[Row]


def standings(records: Iterable[Record], whole: bool = False) -> list[Standings]:
    """One table for each board. It has the records' pairs, or if `whole` all of a benchmark's."""
    boards: dict[Board, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.order):
        boards[record.run.board].append(record)
    return [
        _standings(board, its, _usual_pairs(board) if whole else ())
        for board, its in boards.items()
    ]


def _standings(board: Board, records: list[Record], usual: Iterable[Pair]) -> Standings:
    metrics = board_metrics(board)
    pairs = sorted({(record.run.source, record.run.target) for record in records} | {*usual})
    grouped: dict[str, dict[Pair, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        grouped[record.run.row][record.run.source, record.run.target].append(record)
    rows = [_row(name, cells, metrics, len(pairs)) for name, cells in grouped.items()]

    means = {row.name: row.means[metrics[0]].mean for row in rows if row.means}
    ranks = {
        name: 1 + sum(other > mean for other in means.values()) for name, mean in means.items()
    }
    ranked = [replace(row, rank=ranks.get(row.name)) for row in rows]
    ranked.sort(key=lambda row: row.rank or len(rows) + 1)
    return Standings(board, records[0].run.classes, metrics, pairs, ranked)


def board_metrics(board: Board) -> tuple[str, ...]:
    return metrics_of(board.dataset, board.setting)


def metrics_of(dataset: str, setting: str) -> tuple[str, ...]:
    metrics = find_setting(setting).metrics
    card = cards().get(dataset.removesuffix(INCOMPLETE))
    headline = card.headlines.get(setting, metrics[0]) if card else metrics[0]
    return tuple(dict.fromkeys([headline, *metrics]))


def _usual_pairs(board: Board) -> Iterable[Pair]:
    if (card := cards().get(board.dataset)) is None:
        return ()
    return find_setting(board.setting).usual_pairs(card)


def _row(name: str, cells: dict[Pair, list[Record]], metrics: Sequence[str], pairs: int) -> Row:
    by_metric = {
        metric: {
            pair: Figure.of([getattr(record.scores, metric) for record in cell])
            for pair, cell in cells.items()
        }
        for metric in metrics
    }
    row = Row(name, [record for cell in cells.values() for record in cell], by_metric, {})
    for metric in metrics if len(cells) == pairs else ():
        # Without the same seeds throughout, they have no spread to show.
        values = row.by_seed(metric).values() or [
            fmean(it.mean for it in by_metric[metric].values())
        ]
        row.means[metric] = Figure.of(list(values))
    return row
