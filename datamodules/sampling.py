"""Which images each training step sees: a pure function of the seed and the step."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from datamodules.task import ROLES, UNLABELLED, Ints, Role, Task

Crop: TypeAlias = Literal["fixed", "resized", "centre"]
"""An augmented image's crop: of a fixed size; of a random area and shape, resized; or none."""


@dataclass(frozen=True)
class Sampling:
    """What one stage of training asks of the data."""

    steps: int
    batch_size: int = 0
    """For each domain; fewer if a domain has fewer images."""
    domains: tuple[Role, ...] = ()
    augmented: tuple[Role, ...] = ()
    crop: Crop = "fixed"
    balanced: bool = False
    """Draw source classes equally often, with replacement. The target's are not known."""
    source_unknowns: bool = False
    """Also draw the source images that are labelled `UNKNOWN`."""
    pairs: Ints | None = None
    """[P, 2] Source and target rows that are drawn together, in place of independent draws."""


def draw_rows(task: Task, sampling: Sampling, seed: tuple[int, ...]) -> dict[Role, Ints]:
    """[steps, B] rows for each domain. B is 0 for a domain that is not drawn."""
    rngs = {role: np.random.default_rng([*seed, i]) for i, role in enumerate(ROLES)}
    if sampling.pairs is not None:
        size = min(sampling.batch_size, len(sampling.pairs))
        pairs = sampling.pairs[_shuffled(len(sampling.pairs), sampling.steps, size, rngs["source"])]
        return {"source": pairs[..., 0], "target": pairs[..., 1]}

    labels = task.source.labels
    pools = {
        "source": np.flatnonzero(labels != UNLABELLED if sampling.source_unknowns else labels >= 0),
        "target": np.arange(len(task.target)),
    }
    size = min([sampling.batch_size, *(len(pools[role]) for role in sampling.domains)])
    rows = {role: np.empty((sampling.steps, 0), np.int64) for role in ROLES}
    for role in sampling.domains:
        pool = pools[role]
        if role == "source" and sampling.balanced:
            rows[role] = pool[_balanced(labels[pool], sampling.steps, size, rngs[role])]
        else:
            rows[role] = pool[_shuffled(len(pool), sampling.steps, size, rngs[role])]
    return rows


def _shuffled(count: int, steps: int, size: int, rng: np.random.Generator) -> Ints:
    """Pass after pass in a new order, each without its incomplete last batch."""
    batches = count // size
    passes = [rng.permutation(count)[: batches * size] for _ in range(-(-steps // batches))]
    return np.concatenate(passes).reshape(-1, size)[:steps]


def _balanced(labels: Ints, steps: int, size: int, rng: np.random.Generator) -> Ints:
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return rng.choice(len(labels), (steps, size), p=1 / (sizes[classes] * len(sizes)))
