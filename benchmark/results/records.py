"""The record of one run, from which every table is made."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, Self

import pandas as pd
from pydantic import JsonValue, ValidationError

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.scoring.scores import Counts, Scores, StrictModel
from shiftbench.datamodules.settings import SETTINGS

CHANGED = "changed"
"""The digest of a file that a run read twice, with two contents. No file ever has it."""


class Board(StrictModel):
    """Results can be compared only if they agree in all of these."""

    setting: str
    dataset: str
    split: str
    track: str
    backbone: str
    budget: str


class Run(StrictModel):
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


class Execution(StrictModel):
    """How a run went: where, how fast, and what it read."""

    finished: datetime
    seconds: float
    cpu_seconds: float
    steps: int | None = None
    """The optimiser steps that all stages took together. A solver has none, nor has format 1."""
    ms_per_step: float | None
    """It is timed after the first call of the training step, which pays for compiling."""
    device: str
    precision: str
    captured: bool
    libraries: dict[str, str]
    files: dict[str, str] = {}
    """A digest of each file that a user's method read, and that `Run.code` does not cover."""


class Record(StrictModel):
    format: Literal[1, 2] = 2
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
        return record._from_format_1() if record.format == 1 else record

    def _from_format_1(self) -> Self:
        """Return the record in format 2. Format 1 called a recipe's learning rate `rate`."""
        run = self.run
        if {"rate", "backbone_factor"} <= run.config.keys() and "lr" not in run.config:
            config = {"lr" if name == "rate" else name: value for name, value in run.config.items()}
            variant = rename_option(run.variant, "rate", "lr")
            run = run.model_copy(update={"config": config, "variant": variant})
        return self.model_copy(update={"format": 2, "run": run})

    @property
    def seconds(self) -> float:
        """A frozen run has one thread, so its CPU time is its time on a machine that is idle."""
        frozen = self.run.board.track == "frozen"
        return self.execution.cpu_seconds if frozen else self.execution.seconds

    @property
    def order(self) -> tuple[Any, ...]:
        return *dict(self.run.board).values(), *self.run.cell


def variant_name(changed: Mapping[str, object]) -> str:
    """Return the name of the variant in which these options differ from their defaults."""
    return ",".join(f"{option}={changed[option]}" for option in sorted(changed))


def variant_options(name: str) -> dict[str, str]:
    """Return the options that a variant's name gives."""
    return dict(part.split("=", 1) for part in re.split(r",(?=\w+=)", name) if "=" in part)


def rename_option(variant: str, old: str, new: str) -> str:
    options = variant_options(variant)
    if old not in options:
        return variant
    return variant_name({new if name == old else name: value for name, value in options.items()})


def of_other_code(records: Iterable[Record]) -> list[Record]:
    """Return those of one method's records that other code or other files made than the newest.

    A run during which a file changed has no one version, and so is always among them.
    """
    newest_first = sorted(records, key=lambda record: record.execution.finished, reverse=True)
    files: dict[str, str] = {}
    others = []
    for record in newest_first:
        read = record.execution.files
        same_files = all(files.get(path, digest) == digest for path, digest in read.items())
        if (
            same_files
            and CHANGED not in read.values()
            and record.run.code == newest_first[0].run.code
        ):
            files |= read
        else:
            others.append(record)
    return others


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
