"""A task together with its images. This is all that a method can reach."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from shiftbench.datamodules.loading.batch import Batch, MultiStepBatch
from shiftbench.datamodules.loading.inputs import Inputs
from shiftbench.datamodules.task import ROLES, Role, Task, Track


@dataclass(eq=False, repr=False)
class TaskData:
    """A task, the inputs of its two domains, and the seed. It has no answer key and no setting."""

    task: Task
    inputs: Mapping[Role, Inputs]
    seed: int = 0
    track: Track = "frozen"
    backbone: str = ""
    """The name of the backbone that the inputs are from, or are resized for."""
    width: int = 0
    """The length of that backbone's features."""

    def __post_init__(self) -> None:
        self.labels = {role: torch.tensor(self.task[role].labels) for role in ROLES}

    def __deepcopy__(self, memo: object) -> Self:
        """A copy of a method, such as an average of its weights, shares the data."""
        return self

    @property
    def device(self) -> torch.device:
        return self.labels["source"].device

    def move(self, device: torch.device) -> None:
        for role in ROLES:
            self.inputs[role].move(device)
            self.labels[role] = self.labels[role].to(device)

    def directions(self) -> list["TaskData"]:
        """Return the data of each of `Task.directions`."""
        reversed_inputs: dict[Role, Inputs] = {
            "source": self.inputs["target"],
            "target": self.inputs["source"],
        }
        return [
            replace(self, task=task, inputs=self.inputs if role == "target" else reversed_inputs)
            for role, task in zip(self.task.scored, self.task.directions(), strict=True)
        ]

    def fetch(self, batches: MultiStepBatch, number: int) -> None:
        """Make the inputs of one of these batches ready for `gather_batch`."""
        for role in ROLES:
            self.inputs[role].storage.fetch(batches.rows[role][number])

    def gather_batch(self, source: Tensor, target: Tensor, step: Tensor) -> Batch:
        """Return the batch that the two domains' [C, B] indices describe."""
        source_rows, target_rows = source[0], target[0]
        return Batch(
            source=self.inputs["source"].gather(source),
            target=self.inputs["target"].gather(target),
            source_labels=self.labels["source"].index_select(0, source_rows),
            target_labels=self.labels["target"].index_select(0, target_rows),
            source_rows=source_rows,
            target_rows=target_rows,
            step=step,
        )
