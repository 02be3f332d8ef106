"""The graph along which classifiers pass from known classes to new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, NonNegativeInt, ValidationError
from scipy import sparse

from shiftbench.datamodules import wordnet
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.task import Ints


@cache
def imagenet_rows() -> dict[str, int]:
    """Each ImageNet-1k class's row in a pretrained classifier."""
    from timm.data import ImageNetInfo  # Importing timm takes a second.

    return {wnid: row for row, wnid in enumerate(ImageNetInfo("imagenet-1k").label_names())}


class GraphFile(BaseModel):
    """UODTN's JSON format."""

    wnids: list[str]
    vectors: list[list[FiniteFloat]]
    edges: list[tuple[NonNegativeInt, NonNegativeInt]]


@dataclass(frozen=True)
class Graph:
    wnids: tuple[str, ...]
    edges: Ints
    """[E, 2] From child to parent."""

    @classmethod
    def among(cls, wnids: Sequence[str]) -> Self:
        """WordNet's edges between these nodes."""
        index = {wnid: i for i, wnid in enumerate(wnids)}
        edges = [(index[w], index[p]) for w in wnids for p in wordnet.parents([w]) & index.keys()]
        return cls(tuple(wnids), np.array(sorted(edges), np.int64).reshape(-1, 2))

    @classmethod
    def around(cls, classes: Sequence[str]) -> Self:
        """The classes, their hypernyms, and the ImageNet classes one or two steps below those."""
        core = wordnet.closure(classes)
        above = {wnid: wordnet.parents([wnid]) for wnid in imagenet_rows()}
        auxiliary = {wnid for wnid, its in above.items() if core & (its | wordnet.parents(its))}
        return cls.among(sorted(wordnet.closure(core | auxiliary)))

    @classmethod
    def read(cls, file: Path, classes: Sequence[str]) -> tuple[Self, NDArray[np.float32]]:
        """A graph, and the [nodes, D] vectors that come with it."""
        try:
            stored = GraphFile.model_validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "JSON"
            raise InputError(f"{file} is not a graph file ({where}: {fault['msg']}).") from None
        size, edges = len(stored.wnids), np.array(stored.edges, np.int64).reshape(-1, 2)
        if not size == len(set(stored.wnids)) == len(stored.vectors) or (edges >= size).any():
            raise InputError(
                f"{file} needs distinct wnids, a vector for each, and edges among them."
            )
        if len({len(vector) for vector in stored.vectors}) != 1:
            raise InputError(f"The vectors of {file} must all have one length.")
        if lacking := set(classes) - set(stored.wnids):
            raise InputError(f"{file} has no node for the classes {some(lacking)}.")
        return cls(tuple(stored.wnids), edges), np.array(stored.vectors, np.float32)

    def hops(self) -> list[sparse.csr_array]:
        """Matrix k links each node to the ancestors that are k steps above it at the least."""
        size = len(self.wnids)
        step = sparse.csr_array((np.ones(len(self.edges), bool), self.edges.T), (size, size))
        found = [seen := sparse.eye_array(size, dtype=bool, format="csr")]
        while (further := (found[-1] @ step) > seen).nnz:
            found.append(further)
            seen = seen + further
        return found
