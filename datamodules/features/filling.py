"""Fill the cache's missing shards."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.cache import Shard
from shiftbench.datamodules.features.sources import InputSource
from shiftbench.datamodules.files import cache_folder
from shiftbench.datamodules.images import BrokenImages


@dataclass(frozen=True)
class MissingShard:
    """A shard that the cache lacks, with the way to compute it."""

    source: InputSource
    domain: str
    shard: Shard

    def __str__(self) -> str:
        return f"{len(self.shard.paths)} images of {self.domain}"

    @property
    def bytes(self) -> int:
        return self.source.row_bytes * len(self.shard.paths)

    def fill(self, threads: int = 1) -> Sequence[str]:
        """Write the shard, or return a line for each of its images that is broken."""
        try:
            self.shard.fill(partial(self.source.compute, threads=threads))
        except BrokenImages as error:
            return error.faults
        return []


def fill_shards(shards: Sequence[MissingShard], faults: Iterable[Sequence[str]]) -> None:
    """Check that the shards fit the disk, have them filled, and name every broken image.

    Args:
        shards: The shards that are to be filled.
        faults: An iterator that fills them, here or in workers, and yields what `fill` returns.
    """
    cache_folder().mkdir(parents=True, exist_ok=True)
    needed = sum(shard.bytes for shard in shards)
    if needed > shutil.disk_usage(cache_folder()).free:
        raise InputError(
            f"The cache needs {needed / 1e9:.1f} GB more than it holds, and {cache_folder()} has "
            "less free. Point SHIFTBENCH_CACHE at a larger disk."
        )
    if broken := [line for lines in faults for line in lines]:
        raise BrokenImages(broken)
