"""The record of one run, from which every table is made."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from datamodules.errors import InputError
from datamodules.settings import SETTINGS

PROTOCOL_VERSION = 1
"""Raise it with any change to splits, sampling, inputs or scoring that alters results."""


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Board(Model):
    """Results can be compared only if they agree in all of these."""

    setting: str
    dataset: str
    split: str
    track: str
    backbone: str
    budget: str


class Run(Model):
    """All that decides a result. A finished run is reused only if every field is the same."""

    board: Board
    method: str
    variant: str
    """The options that differ from the method's defaults."""
    source: str
    target: str
    seed: int
    config: dict[str, JsonValue]
    """Every option and the recipe, as resolved."""
    classes: str
    """Shared / source-private / target-private."""
    method_version: int
    protocol_version: int
    weights: str
    data: str
    """A fingerprint of the dataset's content and labels, the split, and the backbone's input."""
    paths: str
    """A fingerprint of the names of the scored images."""
    code: str
    """A fingerprint of the source that the run executes."""

    @property
    def row(self) -> str:
        return f"{self.method} ({self.variant})" if self.variant else self.method

    @property
    def cell(self) -> tuple[str, str, str, str, int]:
        """What tells it from the other runs of its board."""
        return self.method, self.variant, self.source, self.target, self.seed

    def __str__(self) -> str:
        where = f"{self.board.dataset} {self.board.setting} {self.source}→{self.target}"
        return f"{self.row}, {where}, seed {self.seed}"


class Scores(Model):
    """In per cent. Those that need unknown images, or new classes, are None without them."""

    accuracy: float
    class_accuracy: float
    accuracy_with_rejection: float
    os: float | None = None
    os_star: float | None = None
    unk: float | None = None
    h_score: float | None = None
    auroc: float | None = None
    oscr: float | None = None
    known_accuracy: float | None = None
    unknown_accuracy: float | None = None


class Counts(Model):
    """Images by class, for the classes that the scored images have."""

    classes: list[str]
    images: list[int]
    correct: list[int]
    """Given their class and not rejected."""
    closest: list[int]
    """Given their class, whether rejected or not."""
    unknown_images: int
    unknown_rejected: int


class Execution(Model):
    """Where and how fast a run went."""

    finished: datetime
    seconds: float
    cpu_seconds: float
    ms_per_step: float | None
    """After the first chunk of steps, which pays for compiling."""
    device: str
    precision: str
    captured: bool
    libraries: dict[str, str]


class Record(Model):
    format: Literal[1] = 1
    run: Run
    scores: Scores
    counts: Counts
    execution: Execution
    details: dict[str, str] = {}
    """Choices that the task decided, such as the final classifier."""

    @classmethod
    def parse(cls, text: bytes, where: object) -> Self:
        try:
            record = cls.model_validate_json(text)
        except ValidationError as error:
            faults = {".".join(map(str, fault["loc"])): fault["msg"] for fault in error.errors()}
            if "format" in faults:
                raise InputError(
                    f"{where} is from a newer shiftbench. Upgrade to read it."
                ) from None
            field, fault = next(iter(faults.items()))
            raise InputError(f"{where} is damaged ({field or 'JSON'}: {fault}).") from None
        setting = SETTINGS.get(record.run.board.setting)
        if not setting or any(getattr(record.scores, name) is None for name in setting.metrics):
            raise InputError(f"{where} is damaged (its scores are not those of its setting).")
        return record

    @property
    def seconds(self) -> float:
        """A frozen run has one thread, so its CPU time is its time on a machine that is idle."""
        frozen = self.run.board.track == "frozen"
        return self.execution.cpu_seconds if frozen else self.execution.seconds

    @property
    def order(self) -> tuple[Any, ...]:
        return *dict(self.run.board).values(), *self.run.cell


def table(records: Iterable[Record]) -> pd.DataFrame:
    """One row for each run: the content of `results.csv`."""
    run = ["method", "variant", "source", "target", "seed"]
    execution = ["seconds", "cpu_seconds", "ms_per_step", "device"]
    rows = [
        dict(record.run.board)
        | {name: getattr(record.run, name) for name in run}
        | dict(record.scores)
        | {name: getattr(record.execution, name) for name in execution}
        for record in sorted(records, key=lambda record: record.order)
    ]
    frame = pd.DataFrame(
        rows, columns=[*Board.model_fields, *run, *Scores.model_fields, *execution]
    )
    return frame.astype(dict.fromkeys([*Scores.model_fields, "ms_per_step"], float))
