"""The batches that a training DataLoader yields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from shiftbench.datamodules.task import Ints, Role


def _not_given() -> Tensor:
    return torch.empty(0, dtype=torch.int64)


@dataclass
class Batch:
    """The images of both domains that one training step sees.

    A domain that the step does not draw from has B = 0. A DataLoader of your own needs to give only
    the first three fields, and `target_rows` too if the method has a memory bank. Its dataset may
    return a `Batch` for each pair of images, as torch's default collation stacks them.
    """

    source: Tensor
    """[B, D] features or [B, 3, H, W] images."""
    target: Tensor
    source_labels: Tensor
    """[B] An index into the task's classes."""
    target_labels: Tensor = field(default_factory=_not_given)
    """[B] `UNLABELLED`, except where the task grants a label."""
    source_rows: Tensor = field(default_factory=_not_given)
    """[B] Each image's row in its domain, which addresses a memory bank."""
    target_rows: Tensor = field(default_factory=_not_given)
    step: Tensor = field(default_factory=lambda: torch.zeros(()))
    """[] The optimiser steps taken in this stage. A CUDA graph would freeze a Python number."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Return the batch with the function applied to each of its tensors."""
        return type(self)(**{name: function(tensor) for name, tensor in vars(self).items()})

    def pin_memory(self) -> Self:
        return self.map(Tensor.pin_memory)


@dataclass(frozen=True)
class MultiStepBatch:
    """The indices of several consecutive batches, which a method gathers one at a time."""

    steps: range
    """Their numbers within their stage."""
    source: Tensor
    """[steps, C, B] The rows and the crop parameters, as `Inputs.indices` gives them."""
    target: Tensor
    rows: Mapping[Role, Ints]
    """[steps, B] The rows again. They stay on the host, which reads the inputs that it streams."""

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        return replace(self, source=self.source.to(device), target=self.target.to(device))


def _collate(samples: Sequence[Batch], **options: Any) -> Batch:
    names = [each.name for each in fields(Batch) if each.name != "step"]
    columns = {name: default_collate([getattr(s, name) for s in samples]) for name in names}
    return Batch(**{name: column for name, column in columns.items() if column.numel()})


default_collate_fn_map[Batch] = (
    _collate  # The docs of `default_collate` name this way to extend it.
)
