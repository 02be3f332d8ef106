"""The plain values from which a worker does a run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shiftbench.benchmark.plan.methods import MethodReference
from shiftbench.benchmark.plan.read_files import are_unchanged
from shiftbench.benchmark.results.records import Record, Run
from shiftbench.datamodules.data_spec import DataSpec
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.task import Task
from shiftbench.methods.catalogue.spec import Budget


@dataclass(frozen=True, kw_only=True)
class FitSpec:
    """A method, its options, and the data to fit it on."""

    method: MethodReference
    is_solver: bool
    options: Mapping[str, Any]
    """Those that differ from the defaults, as JSON data. `--steps` is one of them."""
    data: DataSpec
    budget: Budget = "paper"
    eager: bool = False
    steps_per_call: int | None = None
    """By default it follows from the size of the inputs and the device."""

    @property
    def task(self) -> Task:
        return self.data.task


@dataclass(frozen=True, kw_only=True)
class RunSpec(FitSpec):
    """A fit that is scored, and becomes a record."""

    run: Run
    memory: int
    """The bytes that the method expects to need."""

    def __str__(self) -> str:
        return str(self.run)

    @property
    def key(self) -> AnswerKey:
        assert self.data.key is not None
        return self.data.key


@dataclass(frozen=True)
class UserFiles:
    """Checks the files that users' methods read in earlier runs against the disk."""

    folders: Mapping[str, Path]
    """The folder of each user's method, by the method's name."""

    @classmethod
    def of(cls, specs: Iterable[RunSpec]) -> Self:
        return cls({spec.run.method: spec.method.file.parent for spec in specs if spec.method.file})

    def are_unchanged(self, record: Record) -> bool:
        folder = self.folders.get(record.run.method)
        return folder is None or are_unchanged(record.execution.files, folder)
