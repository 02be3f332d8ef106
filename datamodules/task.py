"""What a method is told about a problem."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Role: TypeAlias = Literal["source", "target"]
ROLES: tuple[Role, Role] = ("source", "target")
Pair: TypeAlias = tuple[str, str]
"""The names of a source and a target domain."""
Track: TypeAlias = Literal["frozen", "finetune"]

UNLABELLED = -1
"""The label of an image that is to be predicted."""
UNKNOWN = -2
"""The label of an image that belongs to none of the task's classes."""


@dataclass(frozen=True)
class Side:
    """One domain's part in a task. Its images are in content order, which hides their classes."""

    domain: str
    images: Ints
    """[N] Where each row's image is in the domain."""
    labels: Ints
    """[N] An index into `Task.classes`, `UNLABELLED` or `UNKNOWN`."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def unlabelled(self) -> Ints:
        """The rows that are to be predicted."""
        return np.flatnonzero(self.labels == UNLABELLED)


@dataclass(frozen=True)
class Task:
    """Everything that a method may know about a problem, apart from the images themselves."""

    classes: tuple[str, ...]
    """The classes to choose from, in an order that does not tell which of them are shared."""
    source: Side
    target: Side
    scored: tuple[Role, ...] = ("target",)
    """The domains whose unlabelled images are to be predicted."""
    new_classes: int = 0
    """How many classes, at the end of `classes`, have a name but no labelled image."""
    wnids: tuple[str, ...] = ()
    """Each class's WordNet 3.0 id, if there are new classes."""
    graph: Path | None = None
    """A file that relates the classes, if the dataset brings one."""

    def __getitem__(self, role: Role) -> Side:
        return self.source if role == "source" else self.target

    def directions(self) -> list["Task"]:
        """Return a task for each scored domain, in which that is the target and alone is scored."""
        turned = replace(self, source=self.target, target=self.source)
        ways = {"source": turned, "target": self}
        return [replace(ways[role], scored=("target",)) for role in self.scored]
