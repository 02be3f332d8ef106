"""The sequence of training batches that a module asks for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from shiftbench.datamodules.loading.batch import MultiStepBatch
from shiftbench.datamodules.loading.sampling import BLOCK_STEPS, Sampling, Selection, draw_rows
from shiftbench.datamodules.loading.task_data import TaskData
from shiftbench.datamodules.task import ROLES, Ints, Role


@dataclass(frozen=True)
class BatchPlan:
    """How the batches of each stage of training are drawn. The last stage never runs out."""

    stages: Sequence[tuple[Sampling, Selection]]
    steps_per_call: int | None = None
    """If it is set, the loader yields a `MultiStepBatch` of up to this many steps at a time."""

    def draw(
        self, data: TaskData, start: int = 0, repeats: int = 1, stop: int = -1
    ) -> Iterator[MultiStepBatch]:
        """Yield the indices of all batches from the one numbered `start`.

        Args:
            data: The task and its inputs.
            start: The number of batches to pass over, counted through all stages.
            repeats: The number of batches that make up one step, as in gradient accumulation.
            stop: The number of a batch at which to cut, such as a Trainer's `max_steps`.
        """
        for number, (sampling, selection) in enumerate(self.stages):
            length, is_last = sampling.steps * repeats, number == len(self.stages) - 1
            blocks = _blocks(data, sampling, selection, number)
            first = -BLOCK_STEPS
            while start < length or is_last:
                while start >= first + BLOCK_STEPS:
                    indices, first = next(blocks), first + BLOCK_STEPS
                size = self.steps_per_call or 1
                cuts = start - start % size + size, first + BLOCK_STEPS, length, stop
                end = min(cut for cut in cuts if cut > start)
                source, target = (indices[role][start - first : end - first] for role in ROLES)
                yield MultiStepBatch(
                    range(start, end),
                    torch.from_numpy(source),
                    torch.from_numpy(target),
                    rows={"source": source[:, 0], "target": target[:, 0]},
                )
                start = end
            start, stop = start - length, stop - length


@runtime_checkable
class HasBatchPlan(Protocol):
    """A LightningModule that says how its batches are to be drawn, as every method does."""

    def batch_plan(self) -> BatchPlan: ...


def _blocks(
    data: TaskData, sampling: Sampling, selection: Selection, stage: int
) -> Iterator[dict[Role, Ints]]:
    """Yield the [BLOCK_STEPS, C, B] indices of each domain."""
    rngs = {
        role: np.random.default_rng([data.seed, stage, 1, i])
        for i, role in enumerate(ROLES)
        if sampling.augments(role)
    }
    for rows in draw_rows(data.task, sampling, selection, (data.seed, stage, 0)):
        yield {
            role: data.inputs[role].indices(rows[role], rngs.get(role), sampling.crop)
            for role in ROLES
        }
