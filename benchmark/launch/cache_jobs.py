"""Have workers fill the cache that the runs read from, before any of them starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rich.console import Console

from shiftbench.benchmark.launch.messages import Failed
from shiftbench.benchmark.launch.pool import Pool
from shiftbench.benchmark.launch.progress import watch
from shiftbench.benchmark.run import ReportProgress
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.filling import MissingShard, fill_shards
from shiftbench.datamodules.features.sources import GivenFeatures


@dataclass(frozen=True)
class ShardJob:
    shard: MissingShard

    def __str__(self) -> str:
        return str(self.shard)

    def __call__(self, report: ReportProgress) -> Sequence[str]:
        """Fill the shard, and return a line for each image that is broken."""
        import torch

        return self.shard.fill(torch.get_num_threads())


def copy_given_features(shards: Sequence[MissingShard]) -> list[MissingShard]:
    """Fill the shards of a file that this process has read already, and return the others."""
    if given := [shard for shard in shards if isinstance(shard.source, GivenFeatures)]:
        fill_shards(given, (shard.fill() for shard in given))
    return [shard for shard in shards if not isinstance(shard.source, GivenFeatures)]


def fill_in_pool(shards: Sequence[MissingShard], pool: Pool, console: Console) -> None:
    def faults() -> Iterator[Sequence[str]]:
        work = partial(pool.run, list(map(ShardJob, shards)))
        title = f"Shards of {shards[0].source.kind}"
        for job, outcome in watch(work, len(shards), title, console, not pool.slots):
            if isinstance(outcome, Failed):
                raise InputError(f"Cannot cache {job}: {outcome.summary}")
            yield outcome.result

    fill_shards(shards, faults())
