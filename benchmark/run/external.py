"""Score a CSV of predictions that other code has made."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.results.records import Execution, Record
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.hashing import checksum
from shiftbench.datamodules.names import Names, Paths
from shiftbench.datamodules.scoring.metrics import score_labels
from shiftbench.datamodules.tables import flag, read_rows
from shiftbench.datamodules.task import UNKNOWN

Line = tuple[str, dict[str, str]]
"""Its place in the file, and its cells."""


@dataclass(frozen=True)
class External:
    """Columns `path` and `label`; and `source`, `target`, `seed`, `unknown_score`, `rejected`."""

    file: Path
    lines: dict[tuple[str, str, int], list[Line]]
    """By source, target and seed. A domain that is not given is empty."""

    @classmethod
    def read(cls, file: Path) -> "External":
        lines = defaultdict(list)
        for where, row in read_rows(file, "path", "label"):
            if not (seed := row.get("seed", "0").removesuffix(".0")).isdecimal():
                raise InputError(f"{where}: the seed must be a whole number, not {seed!r}.")
            lines[row.get("source", ""), row.get("target", ""), int(seed)].append((where, row))
        if not lines:
            raise InputError(f"{file} has no predictions.")
        return cls(file, dict(lines))

    @property
    def name(self) -> str:
        return f"{self.file.stem} (external)"

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(sorted({seed for _, _, seed in self.lines}))

    def records(self, specs: Sequence[RunSpec]) -> list[Record]:
        """One for each of a board's runs that the file covers. It must cover those exactly."""
        domains = Names(name for spec in specs for name in (spec.run.source, spec.run.target))
        paths = Paths(path for spec in specs for path in spec.key.paths)
        board, records = specs[0].run.board, []
        split = f"the {board.setting} split {board.split} of {board.dataset}"
        for (source, target, seed), lines in self.lines.items():
            by_path = self._by_path(lines, paths, split)
            fitting = [
                spec
                for spec in specs
                if spec.run.seed == seed
                and (not source or domains.find(source) == spec.run.source)
                and (not target or domains.find(target) == spec.run.target)
                and not by_path.keys().isdisjoint(spec.key.paths)
            ]
            covered = [path for spec in fitting for path in spec.key.paths]
            if len(set(covered)) < len(covered):
                raise InputError(
                    f"{self.file} could be for several pairs. Give it the columns source and "
                    "target, or name one pair with --pairs."
                )
            if foreign := by_path.keys() - covered:
                where = by_path[min(foreign)][0]
                raise InputError(f"{where}: {split} does not score that image for that pair.")
            if lacking := set(covered) - by_path.keys():
                raise InputError(
                    f"{self.file} lacks {len(lacking)} images of {split}: {some(lacking, 3)}. "
                    "If it is for another split, name that with --split."
                )
            records += [
                self._record(spec, [by_path[p] for p in spec.key.paths]) for spec in fitting
            ]
        return records

    def _by_path(self, lines: Sequence[Line], paths: Paths, split: str) -> dict[str, Line]:
        by_path: dict[str, Line] = {}
        for where, row in lines:
            if (path := paths.find(row["path"])) is None:
                raise InputError(
                    f"{where}: {row['path']!r} is none of the images that {split} scores. Paths "
                    "are relative to the dataset's folder; another split is named with --split."
                )
            if by_path.setdefault(path, (where, row))[0] != where:
                raise InputError(
                    f"{where}: {path} was predicted before. Tell runs apart by the columns source "
                    "and seed."
                )
        return by_path

    def _record(self, spec: RunSpec, lines: Sequence[Line]) -> Record:
        classes = spec.key.classes
        names, index = Names(classes), {name: label for label, name in enumerate(classes)}
        labels, rejected, scores = [], [], []
        for where, row in lines:
            name = names.find(row["label"])
            if name is None and row["label"].lower() != "unknown":
                raise InputError(
                    f"{where}: the label {row['label']!r} is neither unknown nor one of the "
                    f"split's classes, {some(classes, 4)}."
                )
            flagged = "rejected" in row and flag(row, "rejected", where)
            labels.append(UNKNOWN if name is None else index[name])
            rejected.append(name is None or flagged)
            scores.append(_number(row.get("unknown_score", "0"), where))
        has_scores = "unknown_score" in lines[0][1]
        evaluation = score_labels(labels, scores if has_scores else None, spec.key, rejected)
        run = {"method": self.name, "variant": "", "config": {}, "code": checksum(self.file)}
        return Record(
            run=spec.run.model_copy(update=run),
            scores=evaluation.scores,
            counts=evaluation.counts,
            execution=Execution(
                finished=datetime.now(UTC),
                seconds=0,
                cpu_seconds=0,
                ms_per_step=None,
                device="external",
                precision="",
                captured=False,
                libraries={},
            ),
        )


def _number(text: str, where: str) -> float:
    try:
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise InputError(f"{where}: unknown_score must be a number, not {text!r}.")
