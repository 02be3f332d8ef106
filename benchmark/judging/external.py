"""Score a CSV of predictions that other code has made."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchmark.results.records import Execution, Record
from benchmark.results.scoring import score
from benchmark.running.run import RunJob
from datamodules.errors import InputError, some
from datamodules.hashing import checksum
from datamodules.names import Names, Paths
from datamodules.tables import flag, read_rows
from methods import Predictions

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

    def records(self, jobs: Sequence[RunJob]) -> list[Record]:
        """One for each of a board's runs that the file covers. It must cover those exactly."""
        domains = Names(name for job in jobs for name in (job.run.source, job.run.target))
        paths = Paths(path for job in jobs for path in job.key.paths)
        board, records = jobs[0].run.board, []
        split = f"the {board.setting} split {board.split} of {board.dataset}"
        for (source, target, seed), lines in self.lines.items():
            by_path = self._by_path(lines, paths, split)
            fitting = [
                job
                for job in jobs
                if job.run.seed == seed
                and (not source or domains.find(source) == job.run.source)
                and (not target or domains.find(target) == job.run.target)
                and not by_path.keys().isdisjoint(job.key.paths)
            ]
            covered = [path for job in fitting for path in job.key.paths]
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
            records += [self._record(job, [by_path[p] for p in job.key.paths]) for job in fitting]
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

    def _record(self, job: RunJob, lines: Sequence[Line]) -> Record:
        classes = job.key.classes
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
            labels.append(len(classes) if name is None else index[name])
            rejected.append(name is None or flagged)
            scores.append(_number(row.get("unknown_score", "0"), where))
        marks = score(Predictions.of(labels, scores, scores, rejected), job.key)
        unscored = "unknown_score" not in lines[0][1]
        # OSCR needs the likeliest class of a rejected image too.
        blank = ["auroc"] * unscored + ["oscr"] * (unscored or len(classes) in labels)
        run = {"method": self.name, "variant": "", "config": {}, "code": checksum(self.file)}
        return Record(
            run=job.run.model_copy(update=run),
            scores=marks.scores.model_copy(update=dict.fromkeys(blank)),
            counts=marks.counts,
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
