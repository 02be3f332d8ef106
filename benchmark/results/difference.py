"""Is one row of a board better than another?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Self

from shiftbench.benchmark.results.boards import Row, half_width
from shiftbench.benchmark.results.records import Run
from shiftbench.datamodules.errors import InputError

TIE = 0.1
"""Points. Two figures for a pair that are closer than this count as a tie."""


def t_interval(ours: Sequence[float], theirs: Sequence[float], paired: bool) -> float | None:
    """Half the width of the 95% interval of a difference of means: the paired one, or Welch's."""
    if min(len(ours), len(theirs)) < 2:
        return None
    if paired:
        gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
        return half_width(math.sqrt(variance(gaps) / len(gaps)), len(gaps) - 1)
    a, b = (variance(values) / len(values) for values in (ours, theirs))
    freedom = (a + b) ** 2 / (a**2 / (len(ours) - 1) + b**2 / (len(theirs) - 1)) if a + b else 1
    return half_width(math.sqrt(a + b), freedom)


@dataclass(frozen=True)
class Difference:
    """In points of the headline metric, averaged over pairs. Each seed is one observation."""

    mean: float
    interval: float | None
    """Half its width. One seed gives none."""
    wins: int
    ties: int
    losses: int

    @classmethod
    def between(cls, ours: Row, theirs: Row, metric: str) -> Self:
        refuse_other_boards(ours.records[0].run, theirs.records[0].run)
        if ours.cells.keys() != theirs.cells.keys():
            raise InputError(f"{ours.name} and {theirs.name} were not run on the same pairs.")
        a, b = (row.by_seed(metric) for row in (ours, theirs))
        if not (a and b):
            raise InputError(f"{(theirs if a else ours).name} lacks a seed on some pair.")
        gaps = [ours.cells[pair].mean - theirs.cells[pair].mean for pair in ours.cells]
        wins, losses = sum(gap >= TIE for gap in gaps), sum(gap <= -TIE for gap in gaps)
        interval = t_interval(list(a.values()), list(b.values()), list(a) == list(b))
        return cls(fmean(gaps), interval, wins, len(gaps) - wins - losses, losses)

    @property
    def verdict(self) -> str:
        if self.interval is None or abs(self.mean) <= max(self.interval, TIE):
            return "not distinguishable"
        return "better" if self.mean > 0 else "worse"


def refuse_other_boards(ours: Run, theirs: Run) -> None:
    """Figures can be compared only within one board, on the same images."""
    faults = [
        f"the {name} {other}, not {value}"
        for (name, value), (_, other) in zip(ours.board, theirs.board, strict=True)
        if value != other
    ]
    if faults or ours.data != theirs.data:
        cause = " and ".join(faults) or "other images, features or weights"
        raise InputError(f"{theirs.row} was run with {cause}. The two cannot be compared.")
