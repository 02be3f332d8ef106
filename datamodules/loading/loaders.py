"""The DataLoaders of a task: one of training batches, and one of the images that are scored."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from shiftbench.datamodules.loading.batch import Batch, MultiStepBatch
from shiftbench.datamodules.loading.batch_plan import BatchPlan
from shiftbench.datamodules.loading.task_data import TaskData

T = TypeVar("T")

STEPS_PER_EPOCH = 250


class TrainLoader(DataLoader[Any]):
    """A stateful DataLoader of training batches. Each epoch goes on where the last one ended.

    Args:
        data: The task and its inputs.
        plan: How the batches are drawn.
        position: The number of batches that have been served already.
        accumulate: The number of batches in an optimiser step.
        max_steps: The step at which a `MultiStepBatch` must end, or -1.
        shard: Whether the ranks of a process group get different batches, or all the same.
        num_workers: As for any DataLoader.
    """

    def __init__(
        self,
        data: TaskData,
        plan: BatchPlan,
        position: int = 0,
        accumulate: int = 1,
        max_steps: int = -1,
        shard: bool = False,
        num_workers: int = 0,
    ) -> None:
        self.data = data
        self.plan = plan
        self.accumulate = accumulate
        self.max_steps = max_steps
        self.shard = shard
        self._drawn: deque[tuple[MultiStepBatch, int]] = deque()
        self._stream: Iterator[tuple[MultiStepBatch, int]] | None = None
        self.position = position
        super().__init__(
            _Batches(data, gather=plan.steps_per_call is None),
            batch_size=None,
            sampler=_AsGiven(()),
            **_loader_options(num_workers),
        )

    def __len__(self) -> int:
        steps = min(STEPS_PER_EPOCH, sum(sampling.steps for sampling, _ in self.plan.stages))
        return math.ceil(steps / (self.plan.steps_per_call or 1)) * self.accumulate

    def __iter__(self) -> Iterator[Batch | MultiStepBatch]:  # type: ignore[override]
        """Workers read ahead, so a batch counts as served only when it is yielded here."""
        self._stream = self._stream or self._draw()
        self._drawn.extend(islice(self._stream, len(self) - len(self._drawn)))
        assert isinstance(self.sampler, _AsGiven)
        self.sampler.keys = list(self._drawn)
        for batch in super().__iter__():
            self.position += len(self._drawn.popleft()[0].steps)
            yield batch

    def state_dict(self) -> dict[str, int]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position = state["position"]
        self._drawn.clear()
        self._stream = None

    def _draw(self) -> Iterator[tuple[MultiStepBatch, int]]:
        """Yield this rank's batches, each with the number of its optimiser step."""
        rank, world_size = 0, 1
        if self.shard and dist.is_initialized():
            rank, world_size = dist.get_rank(), dist.get_world_size()
        repeats = self.accumulate * world_size
        batches = self.plan.draw(self.data, self.position * world_size, repeats, self.max_steps)
        for indices in islice(batches, rank, None, world_size):
            yield indices, indices.steps.start // repeats


class ScoredImages(Dataset[Tensor]):
    """The images that a task scores, in row order, without augmentation and without labels.

    Args:
        data: The task and its inputs.
        score: The DataModule's `score`, for a module that is tested on these images.
    """

    def __init__(self, data: TaskData, score: Callable[..., dict[str, float]]) -> None:
        self.data = data
        self.score = score
        self._rows = {role: data.task[role].unlabelled for role in data.task.scored}

    def __len__(self) -> int:
        return sum(map(len, self._rows.values()))

    def __getitem__(self, index: int) -> Tensor:
        return self.__getitems__([range(len(self))[index]])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Tensor]:
        places = np.asarray(indices)
        images: dict[int, Tensor] = {}
        for role, rows in self._rows.items():
            inside = np.flatnonzero((places >= 0) & (places < len(rows)))
            if len(inside):
                batch = self.data.inputs[role].read(rows[places[inside]])
                images.update(zip(inside.tolist(), batch, strict=True))
            places = places - len(rows)
        return [images[i] for i in range(len(indices))]

    def loader(self, batch_size: int, num_workers: int = 0) -> DataLoader[Tensor]:
        """Return their DataLoader. Under DDP every rank gets all of them, so each can score."""
        sampler = _AsGiven(range(len(self)))
        options: dict[str, Any] = _loader_options(num_workers) | {"collate_fn": None}
        return DataLoader(self, batch_size=batch_size, sampler=sampler, **options)


class _Batches(Dataset[Batch | MultiStepBatch]):
    """Turns indices into a batch. This is the work that a DataLoader's workers do."""

    def __init__(self, data: TaskData, gather: bool) -> None:
        self.data = data
        self.gather = gather

    def __getitem__(self, key: tuple[MultiStepBatch, int]) -> Batch | MultiStepBatch:
        indices, step = key
        if not self.gather:
            return indices
        self.data.fetch(indices, 0)
        indices = indices.to(self.data.device)
        count = torch.full((), float(step), device=self.data.device)
        return self.data.gather_batch(indices.source[0], indices.target[0], count)


class _AsGiven(DistributedSampler[Any]):
    """Yields the keys that it holds. Lightning shards any sampler that is not of this type."""

    shuffle = False

    def __init__(self, keys: Sequence[Any]) -> None:
        self.keys = keys

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys)

    def __len__(self) -> int:
        return len(self.keys)


def _unchanged(batch: T) -> T:
    return batch


def _loader_options(num_workers: int) -> dict[str, Any]:
    return {
        "collate_fn": _unchanged,
        "num_workers": num_workers,
        "pin_memory": num_workers > 0 and torch.cuda.is_available(),
        # Without one of its own, each epoch would draw from the generator that dropout uses.
        "generator": torch.Generator(),
    }
