"""Draw the rows that each training step sees, as a function of the seed and the step alone."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Literal, TypeAlias

import numpy as np
from pydantic import PositiveInt

from shiftbench.datamodules.task import ROLES, UNLABELLED, Ints, Role, Task

Crop: TypeAlias = Literal["fixed", "resized", "centre"]
"""An augmented image's crop: of a fixed size; of a random area and shape, resized; or none."""

BLOCK_STEPS = 250
"""Rows are drawn for this many steps at a time."""


@dataclass(frozen=True)
class Sampling:
    """How many batches are drawn, and how. A method's `Recipe` adds the optimiser to this."""

    steps: PositiveInt = 10_000
    batch_size: PositiveInt = 36
    """The number of images from each domain. It is smaller if a domain has fewer."""
    _: KW_ONLY
    balanced: bool = True
    """Whether every source class is drawn equally often, with replacement."""
    augment_source: bool = True
    """Whether images are cropped and flipped at random. If not, their centre is taken."""
    augment_target: bool = True
    crop: Crop = "fixed"

    def augments(self, role: Role) -> bool:
        return self.augment_source if role == "source" else self.augment_target


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The images from which batches are drawn. A method's `Stage` adds the losses to this."""

    domains: tuple[Role, ...] = ROLES
    source_unknowns: bool = False
    """Whether the source images that are labelled `UNKNOWN` are drawn too."""
    pairs: Ints | None = None
    """[P, 2] Source and target rows that are drawn together, in place of independent draws."""


def draw_rows(
    task: Task, sampling: Sampling, selection: Selection, seed: tuple[int, ...]
) -> Iterator[dict[Role, Ints]]:
    """Yield [BLOCK_STEPS, B] rows of each domain, without end. B is 0 if a domain is not drawn."""
    rngs = {role: np.random.default_rng([*seed, i]) for i, role in enumerate(ROLES)}
    if selection.pairs is not None:
        size = min(sampling.batch_size, len(selection.pairs))
        for pairs in _shuffled(selection.pairs, size, rngs["source"]):
            yield {"source": pairs[..., 0], "target": pairs[..., 1]}

    labels = task.source.labels
    usable = labels != UNLABELLED if selection.source_unknowns else labels >= 0
    pools = {"source": np.flatnonzero(usable), "target": np.arange(len(task.target))}
    size = min([sampling.batch_size, *(len(pools[role]) for role in selection.domains)])
    blocks = {role: _shuffled(pools[role], size, rngs[role]) for role in selection.domains}
    if "source" in blocks and sampling.balanced:
        blocks["source"] = _balanced(pools["source"], labels[usable], size, rngs["source"])
    nothing = np.empty((BLOCK_STEPS, 0), np.int64)
    while True:
        yield {role: next(blocks[role]) if role in blocks else nothing for role in ROLES}


def _shuffled(pool: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Go through the pool again and again in a new order, dropping each incomplete last batch."""

    def batches() -> Iterator[Ints]:
        count = len(pool) // size
        while True:
            yield from rng.permutation(len(pool))[: count * size].reshape(count, size)

    stream = batches()
    while True:
        yield pool[np.array(list(islice(stream, BLOCK_STEPS)))]


def _balanced(pool: Ints, labels: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    probabilities = 1 / (sizes[classes] * len(sizes))
    while True:
        yield pool[rng.choice(len(pool), (BLOCK_STEPS, size), p=probabilities)]
