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

from benchmark.planning.feeds import FromImages
from benchmark.running.errand import output_to
from benchmark.running.fitting import Report
from benchmark.running.journal import Journal
from benchmark.running.run import RunJob
from datamodules.inputs import Inputs
from methods.parts.ranks import ranks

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
    job: RunJob
    shuffle_labels: bool = False
    interrupt: bool = False

    def __call__(self, report: Report) -> Trace:
        Inputs.steps_per_chunk = 2  # type: ignore[assignment, method-assign]  # Room for a checkpoint.
        job, trace = self.job, Trace([])
        if self.shuffle_labels:
            order = np.random.default_rng(0).permutation(len(job.key.paths))
            paths = tuple(job.key.paths[i] for i in order)
            key = replace(job.key, paths=paths, labels=job.key.labels[order])
            job = replace(job, key=replace(key, original=key.original[order]))
            assert isinstance(job.feed, FromImages)
            _watch(job.feed.origin, trace.opened)
        with TemporaryDirectory() as desk, output_to(Path(desk, "output.log")):
            if self.interrupt:
                with suppress(Cut):
                    job.fit(_cut_halfway, Journal(Path(desk), interval=0, keep=False))
            journal, last = Journal(Path(desk), np.inf, keep=False), LastState()
            _, predictions, _ = job.fit(lambda share: None, journal, last)
        state = last.state | {
            f"predicted {name}": it.numpy() for name, it in vars(predictions).items()
        }
        trace.states = [state] * ranks()
        if ranks() > 1:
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
