"""What a sweep and its workers send each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from shiftbench.benchmark.launch.slots import DeviceSlot
from shiftbench.benchmark.run import ReportProgress


class Job(Protocol):
    def __call__(self, report: ReportProgress) -> Any:
        """Do the work, now and then reporting the share that is done."""


J = TypeVar("J", bound=Job)


@dataclass(frozen=True)
class Setup:
    """What a worker is told before its first job for a pool."""

    slot: DeviceSlot
    folder: Path
    environment: dict[str, str]
    import_path: list[str]


@dataclass(frozen=True)
class Done:
    result: Any


@dataclass(frozen=True)
class Failed:
    summary: str
    log: str = ""
