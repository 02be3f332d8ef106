"""The Python interface. Heavy imports wait for a call, so that `--help` is quick."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from benchmark.options import Options
from benchmark.sweep.nursery import nursery
from datamodules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from benchmark.judging.compare import Comparison

Place = str | Path


class RunsFailed(RuntimeError):
    """Some runs failed. The others were finished, and are in `results`."""

    def __init__(self, failures: list[str], results: "pd.DataFrame") -> None:
        super().__init__("\n  ".join(["These runs failed:", *failures]))
        self.results = results


class Regressed(RuntimeError):
    """A cell of `regress` or a test of `check` failed."""


def bench(setting: Any = "open", **options: Any) -> "pd.DataFrame":
    """Run a sweep, print its boards, and return its rows of `results.csv`.

    The options are those of `shiftbench bench --help`. A list may stand for a comma-separated
    string, and a dict for `--set`:

        bench("oda", dataset="office31", seeds=[0, 1, 2], set={"dance.margin": [0.3, 0.5]})

    Raises `InputError` for bad arguments or data, and `RunsFailed` if a run failed.
    """
    parsed = begin(setting=setting, **options)

    from benchmark.results.records import table
    from benchmark.sweep.sweep import sweep

    return table(sweep(parsed).complete())


def compare(newcomer: str, against: str | None = None, **options: Any) -> "list[Comparison]":
    """Do as `shiftbench compare` does, with any option of `bench`. Each result has a `verdict`."""
    parsed = begin(**options)

    from benchmark.judging import compare

    return compare.compare(str(newcomer), against and str(against), parsed)


def adapt(
    source: Place,
    target: Place,
    out: Place | None = None,
    *,
    method: str = "shift",
    labels: Place | None = None,
    reject: str = "auto",
    save: Place | None = None,
    backbone: str | None = None,
    weights: Place | None = None,
    set: Any = None,
    seed: int = 0,
    jobs: int | None = None,
) -> "pd.DataFrame":
    """Label the images of `target` from the class folders of `source`, as `shiftbench adapt` does.

    Returns the content of `predictions.csv`. Only with `out` are that and the report written.
    """
    parsed = begin(
        method=[method], backbone=backbone, weights=weights, set=set, seeds=seed, jobs=jobs
    )

    from benchmark.adapting import commands
    from benchmark.adapting.outputs import Outputs

    outputs = Outputs(_path(out), _path(save))
    return commands.adapt(_path(source), _path(target), _path(labels), reject, outputs, parsed)


def predict(
    model: Place,
    images: Place,
    out: Place | None = None,
    *,
    weights: Place | None = None,
    jobs: int | None = None,
) -> "pd.DataFrame":
    """Label a folder's images with a model that `adapt` saved."""
    parsed = begin(weights=weights, jobs=jobs)

    from benchmark.adapting import commands
    from benchmark.adapting.outputs import Outputs

    return commands.predict(_path(model), _path(images), Outputs(_path(out)), parsed)


def begin(**options: Any) -> Options:
    """Check a sweep's options, and let its workers import their libraries while we import ours."""
    parsed = Options.parse(**options)
    _refuse_hidden_methods()
    if parsed.launcher == "local" and not (parsed.debug or parsed.dry_run):
        nursery()
    return parsed


@overload
def _path(place: Place) -> Path: ...
@overload
def _path(place: Place | None) -> Path | None: ...
def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()


def _refuse_hidden_methods() -> None:
    """Python puts a script's folder first on the import path, and that may have a `methods`."""
    spec = importlib.util.find_spec("methods")
    ours = Path(__file__).parents[1] / "methods" / "__init__.py"
    if spec and spec.origin and not ours.samefile(spec.origin):
        raise InputError(
            f"{spec.origin} hides shiftbench's own `methods` package. Start Python with -P, "
            "rename yours, or use the shiftbench command."
        )
