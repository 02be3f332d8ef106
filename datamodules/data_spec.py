"""All that decides one DataModule, as plain values that can be sent to a worker."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from shiftbench.datamodules.features.cache import Store
from shiftbench.datamodules.features.filling import MissingShard
from shiftbench.datamodules.features.sources import InputSource
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.task import Task


@dataclass(frozen=True)
class DataSpec:
    """A task, its answer key, and the place of its inputs."""

    task: Task
    key: AnswerKey | None
    """It is None for images whose labels nobody knows."""
    source: InputSource
    stores: Mapping[str, Store]
    """The cached rows, by domain."""
    seed: int = 0
    dataset: str = ""
    """The dataset's name, by which a method's `dataset_defaults` are chosen."""
    frozen_scale: int = 1
    """The factor by which UniOOD lengthens its recipe on this dataset and setting."""

    def directions(self) -> list[Self]:
        """Return the spec of each of `Task.directions`."""
        specs, start = [], 0
        for task in self.task.directions():
            stop = start + len(task.target.unlabelled)
            specs.append(replace(self, task=task, key=self.key and self.key[start:stop]))
            start = stop
        return specs


def missing_shards(specs: Iterable[DataSpec]) -> list[MissingShard]:
    """Return each shard that these specs read and the cache lacks, once."""
    stores = {(spec.source, name): store for spec in specs for name, store in spec.stores.items()}
    return [
        MissingShard(source, domain, shard)
        for (source, domain), store in stores.items()
        for shard in store.missing()
    ]
