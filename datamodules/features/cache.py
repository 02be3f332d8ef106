"""Arrays computed from images, kept in shards that are named for the images' content."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from shiftbench.datamodules.datasets.dataset import Domain
from shiftbench.datamodules.files import atomically, cache_folder
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.task import Ints

SHARD_SIZE = 256
"""The most images that a shard holds on average."""


@dataclass(frozen=True)
class Shard:
    """One cache file, with a row for each of `paths`."""

    file: Path
    paths: tuple[str, ...]

    def fill(self, compute: Callable[[tuple[str, ...]], NDArray[Any]]) -> None:
        """Write the shard, unless it is there or another process writes it meanwhile."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.file.with_suffix(".lock")):
            if not self.file.exists():
                rows = compute(self.paths)
                with atomically(self.file) as draft:
                    np.save(draft, rows)


@dataclass(frozen=True)
class Store:
    """A row of pixels or features for each image of a domain, in the domain's order."""

    shards: tuple[Shard, ...]

    @classmethod
    def of(cls, domain: Domain, kind: str, key: str) -> Self:
        """Where the rows that `key` makes from a domain are, or will be, kept.

        Shards are cut by the leading bits of the digests, not by count, so that a changed image
        spoils only the shard that it leaves and the one that it joins.
        """
        bits = max(0, math.ceil(math.log2(len(domain) / SHARD_SIZE)))
        starts = np.array([i << (64 - bits) for i in range(2**bits)], np.uint64)
        edges = np.unique([*np.searchsorted(domain.digests, starts), len(domain)])
        folder = cache_folder() / kind / fingerprint(key)
        return cls(
            tuple(
                Shard(
                    folder / f"{fingerprint(domain.digests[a:b].tobytes())}.npy", domain.paths[a:b]
                )
                for a, b in pairwise(edges)
            )
        )

    def missing(self) -> Iterator[Shard]:
        return (shard for shard in self.shards if not shard.file.exists())

    @cached_property
    def paths(self) -> tuple[str, ...]:
        return tuple(path for shard in self.shards for path in shard.paths)

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *(len(shard.paths) for shard in self.shards)])

    def read(self, images: Ints) -> NDArray[Any]:
        """The rows of `images`. Shards are memory-mapped, and only those that are needed."""
        homes = self._starts.searchsorted(images, "right") - 1
        order = homes.argsort(kind="stable")
        first = np.load(self.shards[0].file, mmap_mode="r")
        rows = np.empty((len(images), *first.shape[1:]), first.dtype)
        for wanted in filter(len, np.split(order, np.flatnonzero(np.diff(homes[order])) + 1)):
            home = homes[wanted[0]]
            shard = np.load(self.shards[home].file, mmap_mode="r")
            rows[wanted] = shard[images[wanted] - self._starts[home]]
        return rows


@dataclass(frozen=True, eq=False)
class ArrayStore(Store):
    """Rows that are in memory already, and so have no shards."""

    rows: NDArray[Any]

    @classmethod
    def holding(cls, rows: NDArray[Any]) -> Self:
        return cls((), rows)

    def read(self, images: Ints) -> NDArray[Any]:
        return self.rows[images]
