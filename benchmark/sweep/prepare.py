"""Fill the cache that the runs read from, once, before any of them starts."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rich.console import Console

from benchmark.planning.feeds import Feed, GivenFeatures
from benchmark.running.fitting import Report
from benchmark.running.run import RunJob
from benchmark.sweep.progress import watch
from benchmark.sweep.workers import Failed, Pool
from datamodules.cache import Shard
from datamodules.errors import InputError
from datamodules.files import cache_folder
from datamodules.images import BrokenImages


@dataclass(frozen=True)
class ShardJob:
    feed: Feed
    domain: str
    shard: Shard

    def __str__(self) -> str:
        return f"{len(self.shard.paths)} images of {self.domain}"

    def __call__(self, report: Report) -> Sequence[str]:
        """The images that are broken."""
        try:
            self.shard.fill(self.feed.compute)
        except BrokenImages as error:
            return error.faults
        return []


def missing_shards(runs: Sequence[RunJob]) -> list[ShardJob]:
    stores = {(job.feed, domain): store for job in runs for domain, store in job.stores.items()}
    return [ShardJob(*what, shard) for what, store in stores.items() for shard in store.missing()]


def prepare(shards: Sequence[ShardJob], pool: Pool, console: Console) -> None:
    if not shards:
        return
    feed = shards[0].feed
    if isinstance(feed, GivenFeatures):  # This process has read the file already.
        for job in shards:
            job.shard.fill(job.feed.compute)
        return
    cache_folder().mkdir(parents=True, exist_ok=True)
    needed = sum(job.feed.row_bytes * len(job.shard.paths) for job in shards)
    if needed > shutil.disk_usage(cache_folder()).free:
        raise InputError(
            f"The cache needs {needed / 1e9:.1f} GB more than it holds, and {cache_folder()} has "
            "less free. Point SHIFTBENCH_CACHE at a larger disk."
        )
    broken: list[str] = []
    title = f"Shards of {feed.kind}"
    for job, outcome in watch(
        partial(pool.run, shards), len(shards), title, console, not pool.slots
    ):
        if isinstance(outcome, Failed):
            raise InputError(f"Cannot cache {job}: {outcome.summary}")
        broken += outcome.result
    if broken:
        raise BrokenImages(broken)
