"""A dataset as the rest of the suite sees it, wherever it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from datamodules.catalogue import Card
from datamodules.hashing import fingerprint
from datamodules.task import Ints

Digests: TypeAlias = NDArray[np.uint64]


@dataclass(frozen=True)
class Domain:
    """Labelled images, sorted by the digest of their content.

    That order depends on neither names nor labels. So a row number gives no class away, and a
    cache outlives the renaming of files.
    """

    paths: tuple[str, ...]
    """Relative to the dataset's folder."""
    labels: Ints
    """[N] An index into the dataset's classes."""
    digests: Digests

    @classmethod
    def in_content_order(
        cls, paths: Sequence[str], labels: Sequence[int], digests: Sequence[int]
    ) -> Self:
        keys = np.array(digests, np.uint64)
        order = np.argsort(keys, kind="stable")
        return cls(tuple(paths[i] for i in order), np.array(labels, np.int64)[order], keys[order])

    def __len__(self) -> int:
        return len(self.paths)


@dataclass(frozen=True)
class Dataset:
    """A copy of the dataset that a card describes."""

    card: Card
    origin: Path
    """The folder of images, or the file of features, that was read."""
    domains: Mapping[str, Domain]

    def fingerprint(self) -> str:
        """Of the images' content and classes, but not of their names or place."""
        arrays = [a for d in self.domains.values() for a in (d.digests, d.labels)]
        return fingerprint(*self.domains, *self.card.classes, *(a.tobytes() for a in arrays))
