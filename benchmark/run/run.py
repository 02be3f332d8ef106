"""One run: train, predict, score."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import numpy as np
import pandas as pd

from shiftbench.benchmark.plan.fingerprint import Suite
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.plan.variants import recorded_config
from shiftbench.benchmark.results.records import Execution, Record
from shiftbench.benchmark.run import ReportProgress
from shiftbench.benchmark.run.fitting import WorkDirectory, fit
from shiftbench.benchmark.run.hardware import device_name
from shiftbench.datamodules.features.devices import has_bf16, local_device
from shiftbench.datamodules.scoring.metrics import score
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.methods.base import GradientMethod, Method, Solver
from shiftbench.methods.nn.distributed import world_size
from shiftbench.methods.nn.encoders import Backbone
from shiftbench.methods.nn.precision import MixedPrecision
from shiftbench.sources import AT_IMPORT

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


class ChangedSincePlanning(RuntimeError):
    """The run would not be the one that its record names."""


def execute(
    spec: RunSpec, report: ReportProgress = lambda share: None, work: WorkDirectory | None = None
) -> tuple[Record, pd.DataFrame]:
    """Return the run's record, and the content of `predictions.csv` with the column `closest`."""
    _check_unchanged(spec)
    fitted = fit(spec, report, work)
    method, evaluation = fitted.method, score(fitted.predictions, spec.key)
    device = device_name(local_device())
    execution = Execution(
        finished=datetime.now(UTC).replace(microsecond=0),
        steps=None if spec.is_solver else fitted.steps,
        ms_per_step=fitted.ms_per_step,
        device=f"{world_size()} × {device}" if world_size() > 1 else device,
        precision=_precision(method),
        captured=isinstance(method, GradientMethod) and method.captured,
        libraries=_libraries(),
        **fitted.tally.state_dict(),
    )
    details = dict(method.details)
    if spec.method.file:
        details["class"] = f"{spec.method.file.name}:{spec.method.class_name}"
    record = Record(
        run=spec.run,
        scores=evaluation.scores,
        counts=evaluation.counts,
        execution=execution,
        details=details,
    )
    return record, by_image(fitted.predictions, spec.key.paths, spec.key.classes)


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


def _check_unchanged(spec: RunSpec) -> None:
    """Raise unless this process has the code and the options that the run was planned with."""
    if spec.method.fingerprint(_imported_suite()) != spec.run.code:
        raise ChangedSincePlanning(
            "shiftbench's source was edited between the planning of this run and the start of the "
            "process that is to do it. Start the sweep again, from a new Python process."
        )
    data = spec.data
    with spec.method.imported() as (method_class, _):
        method = method_class.spec()
        values = method.defaults(data.source.track, data.dataset, data.frozen_scale, spec.budget)
        values |= {name: method.validate(name, value) for name, value in spec.options.items()}
    if recorded_config(values) != spec.run.config:
        raise ChangedSincePlanning(
            "A file that decides the method's options was edited during the sweep. Start it again."
        )


@cache
def _imported_suite() -> Suite:
    return Suite(AT_IMPORT)


def _precision(method: Method) -> str:
    """Return the lowest precision that any of the method's layers trains in."""
    mixed = any(isinstance(m, MixedPrecision | Backbone) and m.bf16 for m in method.modules())
    if mixed and has_bf16(local_device()):
        return "bf16"
    return method.feature_type.__name__ if isinstance(method, Solver) else "float32"


@cache
def _libraries() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
