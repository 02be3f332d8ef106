"""What the measurements share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations
from typing import Any, TypeVar

from numpy.typing import NDArray

from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.datamodules import TaskDataModule
from shiftbench.datamodules.task import ROLES

T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    work: str
    unit: str
    ours: float
    baseline: float | None = None
    check: str = ""
    """Evidence that both did the same work."""

    def __str__(self) -> str:
        baseline = (
            f"{_rounded(self.baseline)} | {_rounded(self.baseline / self.ours)}×"
            if self.baseline
            else "– | –"
        )
        return f"| {self.work} | {self.unit} | {_rounded(self.ours)} | {baseline} | {self.check} |"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def timed(work: Callable[[], T], clock: Callable[[], float] = time.perf_counter) -> tuple[float, T]:
    start = clock()
    result = work()
    return clock() - start, result


def pairs(quick: bool) -> str:
    every = map(":".join, permutations(("amazon", "dslr", "webcam"), 2))
    return "amazon:webcam" if quick else ",".join(every)


def ready_specs(method: str, dataset: str = "office31", **options: Any) -> list[RunSpec]:
    """Return the runs of these options, with their inputs in the cache."""
    specs = plan(Options.parse(dataset=dataset, method=method, **options), print)
    for spec in specs:
        TaskDataModule(spec.data).prepare_data()
    return specs


def features(spec: RunSpec) -> list[NDArray[Any]]:
    stores, task = spec.data.stores, spec.task
    return [stores[task[role].domain].read(task[role].images) for role in ROLES]
