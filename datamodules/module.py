"""The LightningDataModule that serves a task to a method."""

from collections import UserList
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from datamodules.inputs import Inputs
from datamodules.sampling import Sampling, draw_rows
from datamodules.task import ROLES, Ints, Role, Task


@dataclass(frozen=True)
class Batch:
    """What one training step sees. A domain that the stage does not draw has B = 0."""

    source: Tensor
    """[B, D] features or [B, 3, H, W] images."""
    target: Tensor
    source_labels: Tensor
    """[B]"""
    target_labels: Tensor
    """[B] `UNLABELLED`, except where the task grants a label."""
    source_rows: Tensor
    """[B] Each image's row in its domain, which addresses a memory bank."""
    target_rows: Tensor
    step: Tensor
    """[] Steps taken in this stage. It is a tensor because a CUDA graph freezes Python numbers."""


@dataclass(frozen=True)
class Chunk:
    """A Lightning batch: the picks for several training steps in a row."""

    stage: int
    steps: range
    source: Tensor
    """[steps, C, B]"""
    target: Tensor
    rows: Mapping[Role, Ints]
    """[steps, B] They stay on the host, to fetch the inputs that are streamed."""

    def to(self, device: torch.device, non_blocking: bool = False) -> "Chunk":
        return replace(self, source=self.source.to(device), target=self.target.to(device))


class Learner(Protocol):
    """A LightningModule that says how it wants its batches drawn."""

    def samplings(self) -> Sequence[Sampling]: ...


class TaskDataModule(LightningDataModule):
    """Holds a task and its inputs. It never holds the answer key."""

    def __init__(self, task: Task, inputs: Mapping[Role, Inputs], seed: int = 0) -> None:
        super().__init__()
        self.task = task
        self.inputs = inputs
        self.seed = seed
        self.labels = {role: torch.tensor(task[role].labels) for role in ROLES}

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        device = self.trainer.strategy.root_device
        for role in ROLES:
            self.inputs[role].move(device)
            self.labels[role] = self.labels[role].to(device)

    def train_dataloader(self) -> UserList[Chunk]:
        """The whole run as one epoch. Lightning would take a plain list for several loaders."""
        assert self.trainer is not None
        samplings = cast(Learner, self.trainer.lightning_module).samplings()
        return UserList(chunk for stage in enumerate(samplings) for chunk in self._chunks(*stage))

    def predict_dataloader(self) -> UserList[Role]:
        """One batch for each scored domain, as a method may decide on all its images at once."""
        return UserList(self.task.scored)

    def fetch(self, chunk: Chunk, step: int) -> None:
        """Make the inputs of one of a chunk's steps ready for `batch`."""
        for role in ROLES:
            self.inputs[role].rows.fetch(chunk.rows[role][step - chunk.steps.start])

    def batch(self, source: Tensor, target: Tensor, step: Tensor) -> Batch:
        """The batch that one step's [C, B] picks describe."""
        source_rows, target_rows = source[0], target[0]
        return Batch(
            source=self.inputs["source"].cut(source),
            target=self.inputs["target"].cut(target),
            source_labels=self.labels["source"].index_select(0, source_rows),
            target_labels=self.labels["target"].index_select(0, target_rows),
            source_rows=source_rows,
            target_rows=target_rows,
            step=step,
        )

    def _chunks(self, stage: int, sampling: Sampling) -> Iterator[Chunk]:
        rows = draw_rows(self.task, sampling, (self.seed, stage, 0))
        picks = []
        for i, role in enumerate(ROLES):
            rng = np.random.default_rng([self.seed, stage, 1, i])
            chance = rng if role in sampling.augmented else None
            drawn = self.inputs[role].picks(rows[role], chance, sampling.crop)
            picks.append(torch.from_numpy(drawn))
        length = self.inputs["source"].steps_per_chunk
        for start in range(0, sampling.steps, length):
            stop = min(start + length, sampling.steps)
            source, target = (its[start:stop] for its in picks)
            its_rows = {role: rows[role][start:stop] for role in ROLES}
            yield Chunk(stage, range(start, stop), source, target, its_rows)
