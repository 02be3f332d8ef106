"""One run: train, predict, score."""

import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, seed_everything

from benchmark.planning.feeds import Feed
from benchmark.planning.variants import Variant
from benchmark.results.records import Execution, Record, Run
from benchmark.results.scoring import score
from benchmark.running.fitting import Pace, Report, fit_predict
from benchmark.running.journal import Journal
from benchmark.sweep.hardware import device_name, local_device, threads
from datamodules.cache import Store
from datamodules.inputs import Inputs
from datamodules.settings import AnySetting
from datamodules.task import ROLES, AnswerKey, Side, Task
from methods import Method, Predictions, Solver
from methods.parts.encoders import Backbone
from methods.parts.precision import Wide, has_bf16
from methods.parts.ranks import ranks

LIBRARIES = (
    "shiftbench",
    "torch",
    "pytorch-lightning",
    "timm",
    "numpy",
    "scipy",
    "scikit-learn",
    "pillow",
)


@dataclass(frozen=True)
class RunJob:
    """All that a worker needs for one run."""

    run: Run
    variant: Variant
    setting: AnySetting
    task: Task
    key: AnswerKey
    feed: Feed
    stores: Mapping[str, Store]
    """By domain."""
    eager: bool
    memory: int
    """The bytes that the method expects to need."""

    def __str__(self) -> str:
        return str(self.run)

    @property
    def is_solver(self) -> bool:
        return self.variant.recipe is None

    @property
    def files(self) -> list[Path]:
        """The folder or the file of its dataset, and the files that its options name."""
        named = [value for value in self.variant.config.values() if isinstance(value, Path)]
        return [self.feed.origin, *named]

    def inputs(self, side: Side) -> Inputs:
        return self.feed.inputs(self.stores[side.domain], side.images)

    def fit(self, report: Report, *callbacks: Callback) -> tuple[Method, Predictions, Pace]:
        """The method as it ended, its predictions in the answer key's order, and its pace."""
        as_it_is = self.variant.method.two_way or len(self.task.scored) == 1
        tasks = [self.task] if as_it_is else self.task.each_way()
        pace, parts = Pace(report, len(tasks)), []
        # With one thread, sums have one order and so scores do not depend on --jobs.
        with threads(1 if self.run.board.track == "frozen" else torch.get_num_threads()):
            for task in tasks:
                inputs = {role: self.inputs(task[role]) for role in ROLES}
                encoder = self.feed.encoder()
                seed_everything(self.run.seed, verbose=False)
                method = self.variant.build(task, encoder, self.eager)
                data = self.setting(task, inputs, self.run.seed)
                parts.append(fit_predict(method, data, pace, *callbacks))
        return method, Predictions.join(parts), pace

    def __call__(
        self, report: Report, journal: Journal | None = None
    ) -> tuple[Record, pd.DataFrame]:
        """The record, and the content of `predictions.csv` with the column `closest`."""
        start, cpu_start = time.perf_counter(), time.process_time()
        method, predictions, pace = self.fit(report, *filter(None, [journal]))
        if journal:
            start -= journal.earlier_seconds
            cpu_start -= journal.earlier_cpu_seconds
        marks = score(predictions, self.key)
        execution = Execution(
            finished=datetime.now(UTC).replace(microsecond=0),
            seconds=round(time.perf_counter() - start, 3),
            cpu_seconds=round(time.process_time() - cpu_start, 3),
            ms_per_step=pace.ms_per_step,
            device=f"{ranks()} × " * (ranks() > 1) + device_name(local_device()),
            precision=_precision(method),
            captured=method.captured,
            libraries=_libraries(),
        )
        file, name = self.variant.reference.file, self.variant.reference.name
        record = Record(
            run=self.run,
            scores=marks.scores,
            counts=marks.counts,
            execution=execution,
            details=method.details | ({"class": f"{file.name}:{name}"} if file else {}),
        )
        return record, by_image(predictions, self.key.paths, self.key.classes)


def by_image(
    predictions: Predictions, paths: Sequence[str], classes: Sequence[str]
) -> pd.DataFrame:
    rejected = predictions.rejected.numpy()
    columns = {
        "path": paths,
        "label": np.where(rejected, "unknown", np.array(classes)[predictions.labels.numpy()]),
        "confidence": predictions.confidence.float().numpy(),
        "unknown_score": predictions.unknown_score.float().numpy(),
        "rejected": rejected,
        "closest": predictions.labels.numpy(),
    }
    return pd.DataFrame(columns).sort_values("path")


def _precision(method: Method) -> str:
    """The lowest that any of its layers trains in."""
    mixed = any(
        isinstance(m, Wide) or (isinstance(m, Backbone) and m.large) for m in method.modules()
    )
    if mixed and has_bf16(local_device()):
        return "bf16"
    return method.feature_type.__name__ if isinstance(method, Solver) else "float32"


@cache
def _libraries() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
