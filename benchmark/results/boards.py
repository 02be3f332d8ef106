"""Turn records into boards: a row for each method, a column for each pair."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from benchmark.results.records import Board, Record
from datamodules.datasets.catalogue import INCOMPLETE, cards
from datamodules.settings import find_setting

Pair = tuple[str, str]


@dataclass(frozen=True)
class Figure:
    """A mean over seeds, with their sample standard deviation if there are several."""

    mean: float
    deviation: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.deviation is None else f" ± {self.deviation:.1f}")


@dataclass(frozen=True)
class Row:
    name: str
    cells: dict[Pair, Figure]
    """The headline metric."""
    means: dict[str, Figure]
    """Each metric over all the board's pairs. Empty if the row lacks a pair."""
    seeds: tuple[int, int]
    """The fewest and the most in a cell."""
    seconds: float
    rank: int | None = None


@dataclass(frozen=True)
class Standings:
    board: Board
    classes: str
    metrics: tuple[str, ...]
    """The headline comes first."""
    pairs: list[Pair]
    rows: list[Row]


def standings(records: Iterable[Record]) -> list[Standings]:
    """One table for each board that the records belong to."""
    boards: dict[Board, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record.order):
        boards[record.run.board].append(record)
    return [_standings(board, its) for board, its in boards.items()]


def _standings(board: Board, records: list[Record]) -> Standings:
    metrics = board_metrics(board)
    pairs = sorted({(record.run.source, record.run.target) for record in records})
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
    metrics = find_setting(board.setting).metrics
    card = cards().get(board.dataset.removesuffix(INCOMPLETE))
    headline = card.headlines.get(board.setting, metrics[0]) if card else metrics[0]
    return tuple(dict.fromkeys([headline, *metrics]))


def _row(name: str, cells: dict[Pair, list[Record]], metrics: Sequence[str], pairs: int) -> Row:
    seeds = [tuple(record.run.seed for record in cell) for cell in cells.values()]

    def values(metric: str) -> list[list[float]]:
        return [[getattr(record.scores, metric) for record in cell] for cell in cells.values()]

    def mean(metric: str) -> Figure:
        if len(set(seeds)) > 1:  # Without the same seeds throughout, they have no spread to show.
            return Figure(fmean(map(fmean, values(metric))))
        return Figure.of([fmean(of_seed) for of_seed in zip(*values(metric), strict=True)])

    return Row(
        name,
        cells=dict(zip(cells, map(Figure.of, values(metrics[0])), strict=True)),
        means={metric: mean(metric) for metric in metrics} if len(cells) == pairs else {},
        seeds=(min(map(len, seeds)), max(map(len, seeds))),
        seconds=fmean(record.seconds for cell in cells.values() for record in cell),
    )
