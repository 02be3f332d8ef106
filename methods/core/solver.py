"""The base of methods that fit whole feature matrices."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from datamodules.module import Chunk
from datamodules.sampling import Sampling
from datamodules.task import ROLES, UNKNOWN, UNLABELLED, Ints, Role, Task
from methods.core.method import Method, Track
from methods.core.predictions import Predictions
from methods.core.samples import Samples


class Solver(Method):
    """Write `solve`. To Lightning, the whole fit is one training step."""

    feature_type: ClassVar[type[np.floating]] = np.float64
    """Of the features that `solve` gets."""

    @dataclass(frozen=True)
    class Config(Method.Config):
        subsample: PositiveInt | None = None
        """Keep this many of a domain's labelled images, and solve for this many of its unlabelled
        ones at a time. All are still predicted, in time and memory that grow linearly."""

    config: Config

    @abstractmethod
    def solve(self, source: Samples, target: Samples) -> Predictions:
        """Predict every row of the target; if `two_way`, of the source and then of the target."""

    @classmethod
    def numbers(cls, source: int, target: int, width: int) -> int:
        """The most float64 numbers that `solve` holds, apart from a few copies of the features.

        The default allows for a kernel over the source, and one from the target to the source.
        """
        return 3 * source * (source + target) + 4 * min(width, source + target) ** 2

    @classmethod
    def memory(cls, task: Task, config: Method.Config, width: int) -> int:
        assert isinstance(config, Solver.Config)
        most = config.subsample or len(task.source) + len(task.target)
        source, target = (
            min(most, len(side.unlabelled)) + min(most, len(side) - len(side.unlabelled))
            for side in (task.source, task.target)
        )
        inputs = 4 * width * (len(task.source) + len(task.target))
        return inputs + 8 * (5 * width * (source + target) + cls.numbers(source, target, width))

    @classmethod
    def obstacle(cls, task: Task, track: Track) -> str | None:
        if track != "frozen":
            return "solvers need frozen features"
        return "solvers cannot name new classes" if task.new_classes else None

    def samplings(self) -> list[Sampling]:
        return [Sampling(steps=1)]

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, chunk: Chunk) -> None:
        features = {role: self.features(role).cpu().numpy() for role in ROLES}
        self.solved = {role: Predictions.blank(len(self.task[role])) for role in ROLES}
        for rows in self._blocks():
            source, target = (
                Samples(
                    features[role][rows[role]].astype(self.feature_type, copy=False),
                    self.task[role].labels[rows[role]],
                )
                for role in ROLES
            )
            predictions, start = self.solve(source, target), 0
            roles = ROLES if self.two_way else ROLES[1:]
            predictions.check(sum(len(rows[role]) for role in roles), len(self.task.classes))
            for role in roles:
                part = predictions.select(start + torch.arange(len(rows[role])))
                self.solved[role].fill(torch.from_numpy(rows[role]), part)
                start += len(rows[role])

    def decide(self, features: Tensor, role: Role) -> Predictions:
        return self.solved[role]

    def _blocks(self) -> Iterator[dict[Role, Ints]]:
        """The rows of each call to `solve`. Without `subsample`, there is one."""
        most, rng = self.config.subsample, np.random.default_rng(self.data.seed)
        sides = {role: self.task[role] for role in ROLES}
        count = max(-(-len(side.unlabelled) // most) for side in sides.values()) if most else 1
        labelled, unlabelled = {}, {}
        for role, side in sides.items():
            usable = side.labels != UNLABELLED
            if role == "source" and not self.source_unknowns:
                usable &= side.labels != UNKNOWN
            labelled[role] = _even_sample(np.flatnonzero(usable), side.labels, most, rng)
            unlabelled[role] = np.array_split(rng.permutation(side.unlabelled), count)
        for block in range(count):
            yield {role: np.union1d(labelled[role], unlabelled[role][block]) for role in ROLES}


def _even_sample(rows: Ints, labels: Ints, most: int | None, rng: np.random.Generator) -> Ints:
    """Random rows, as nearly as many of each class as can be, and at least one."""
    rows = rng.permutation(rows)
    classes = np.unique(labels[rows])
    turn = np.empty(len(rows), np.int64)
    for label in classes:
        turn[labels[rows] == label] = np.arange((labels[rows] == label).sum())
    return rows[turn.argsort(kind="stable")[: most and max(most, len(classes))]]
