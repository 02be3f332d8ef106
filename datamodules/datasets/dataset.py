"""A dataset as the rest of the suite sees it, wherever it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shiftbench.datamodules.datasets.catalogue import Card
from shiftbench.datamodules.errors import Inapplicable, some
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.task import UNKNOWN, Ints, Side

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
        cls, paths: Sequence[str], labels: Sequence[int], digests: Digests
    ) -> Self:
        order = np.argsort(digests, kind="stable")
        return cls(
            tuple(paths[i] for i in order), np.array(labels, np.int64)[order], digests[order]
        )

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
        names = *self.domains, *self.card.classes, *sorted(self.card.wnids.items())
        graph = self.card.graph.read_bytes() if self.card.graph else b""
        return fingerprint(*map(str, names), graph, *(array.tobytes() for array in arrays))

    def side(self, domain: str, kept: Sequence[str], classes: Sequence[str]) -> Side:
        """A domain's images of the kept classes, labelled by `classes` or else as `UNKNOWN`."""
        labels = self.domains[domain].labels
        if lacking := set(kept) - {self.card.classes[label] for label in np.unique(labels)}:
            raise Inapplicable(f"{domain} lacks the split's classes {some(lacking, 3)}.")
        index = {name: label for label, name in enumerate(classes)}
        relabel = np.array([index.get(name, UNKNOWN) for name in self.card.classes])
        images = np.flatnonzero(np.isin(self.card.classes, kept)[labels])
        return Side(domain, images, relabel[labels[images]])
