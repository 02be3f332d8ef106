"""The short runs on `digits` from which `check` draws its conclusions. Workers do them."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray
from pytorch_lightning import Callback, LightningModule, Trainer

from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.run import ReportProgress
from shiftbench.benchmark.run.fitting import WorkDirectory, fit
from shiftbench.benchmark.run.output import output_to
from shiftbench.methods.nn.distributed import world_size

State = dict[str, NDArray[Any]]


@dataclass
class Trace:
    """A run's weights, buffers and predictions."""

    states: list[State]
    """One for each rank."""
    opened: list[str] = field(default_factory=list)
    """What it touched in the dataset's folder."""


class LastState(Callback):
    """As training left it. Before it predicts, DDP copies the first rank's to the others."""

    state: State

    def on_train_end(self, trainer: Trainer, method: LightningModule) -> None:
        self.state = {name: it.cpu().numpy().copy() for name, it in method.state_dict().items()}


class Cut(Exception):
    """Stands for a kill."""


@dataclass(frozen=True)
class Trial:
    spec: RunSpec
    shuffle_labels: bool = False
    interrupt: bool = False

    def __call__(self, report: ReportProgress) -> Trace:
        spec, trace = replace(self.spec, steps_per_call=2), Trace([])  # Room for a checkpoint.
        if self.shuffle_labels:
            order = np.random.default_rng(0).permutation(len(spec.key.paths))
            paths = tuple(spec.key.paths[i] for i in order)
            labels, original = spec.key.labels[order], spec.key.original[order]
            key = replace(spec.key, paths=paths, labels=labels, original=original)
            spec = replace(spec, data=replace(spec.data, key=key))
            _watch(spec.data.source.origin, trace.opened)
        last = LastState()
        with TemporaryDirectory() as name, output_to(Path(name, "output.log")):
            if self.interrupt:
                with suppress(Cut):
                    fit(spec, _cut_halfway, WorkDirectory(Path(name), checkpoint_every=0))
            work = WorkDirectory(Path(name), checkpoint_every=np.inf)
            predictions = fit(spec, work=work, callbacks=[last]).predictions
        state = last.state | {
            f"predicted {name}": it.numpy() for name, it in vars(predictions).items()
        }
        trace.states = [state] * world_size()
        if world_size() > 1:
            dist.all_gather_object(trace.states, state)
        return trace


def _cut_halfway(share: float) -> None:
    if share > 0.6:
        raise Cut


def _watch(folder: Path, opened: list[str]) -> None:
    """Folder names are labels, and a run has no business there: its inputs are in the cache."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        path = arguments[0] if event in ("open", "os.scandir", "os.listdir") else None
        if isinstance(path, str | os.PathLike) and Path(path).absolute().is_relative_to(folder):
            opened.append(str(path))

    sys.addaudithook(hook)
