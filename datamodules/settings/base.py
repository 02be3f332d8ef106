"""What every setting must say."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import combinations, permutations
from pathlib import Path
from typing import ClassVar, Generic, cast

import numpy as np

from shiftbench.datamodules.datasets.catalogue import Card
from shiftbench.datamodules.datasets.dataset import Dataset
from shiftbench.datamodules.errors import Inapplicable, InputError
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.splits import S
from shiftbench.datamodules.task import ROLES, UNLABELLED, Ints, Pair, Side, Task


class Setting(ABC, Generic[S]):
    """A setting's name, its metrics, and the way in which it turns a split into a task."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]]
    metrics: ClassVar[tuple[str, ...]]
    """What a board shows. The first is the headline."""
    frozen_scale: ClassVar[int] = 1
    """UniOOD trains twice as long on frozen features where there are no unknown classes."""
    symmetric: ClassVar[bool] = False
    """Whether a pair and its reverse are the same task."""

    @classmethod
    def frozen_scale_on(cls, card: Card) -> int:
        """Return the factor by which UniOOD lengthens its recipe for this setting and dataset."""
        return cls.frozen_scale * card.frozen_scale

    @classmethod
    def all_pairs(cls, card: Card) -> list[Pair]:
        """Return each pair of the dataset's domains that is a task of its own."""
        if cls.symmetric:
            return list(combinations(card.domains, 2))
        return list(permutations(card.domains, 2))

    @classmethod
    def usual_pairs(cls, card: Card) -> list[Pair]:
        """Return the pairs that the papers use."""
        return list(card.pairs) or cls.all_pairs(card)

    @classmethod
    def split(cls, card: Card, name: str | None = None) -> S:
        """The default split, or one by name, by counts such as 10/5/50, or from a file."""
        named: Mapping[str, object] = card.splits.get(cls.name, {})
        if name and (counts := re.fullmatch(r"(\d+)/(\d+)/(\d+)", name)):
            split = cls.by_counts(card, *map(int, counts.groups()))
        elif name and name.lower().endswith(".toml"):
            split = cls.from_file(card, Path(name).expanduser())
        elif (chosen := name or next(iter(named), "")) in named:
            split = cast(S, named[chosen])
        else:
            choices = ", ".join([*named, "class counts such as 10/5/50", "or a .toml file"])
            called = f" called {name!r}" if name else ""
            raise Inapplicable(
                f"{card.name} has no {cls.name} split{called}. --split takes {choices}."
            )
        cls.check(card, split)
        return split

    @classmethod
    @abstractmethod
    def by_counts(cls, card: Card, *counts: int) -> S: ...

    @classmethod
    @abstractmethod
    def from_file(cls, card: Card, file: Path) -> S: ...

    @classmethod
    @abstractmethod
    def check(cls, card: Card, split: S) -> None:
        """Raise `Inapplicable` if the split does not pose this setting."""

    @classmethod
    @abstractmethod
    def make_task(
        cls, dataset: Dataset, split: S, source: str, target: str, seed: int = 0
    ) -> tuple[Task, AnswerKey]:
        """Divide two domains into what a method may know and what it is scored against.

        Raises `Inapplicable` if they lack classes that the split needs.
        """


def generator(seed: int, purpose: str) -> np.random.Generator:
    """Random numbers that depend on neither the method nor the other draws of a task."""
    return np.random.default_rng([seed, *purpose.encode(errors="surrogateescape")])


def reveal_labels(truth: Side, quotas: dict[int, int], classes: tuple[str, ...], seed: int) -> Ints:
    """A domain's labels, hidden but for a random few of each label that has a quota."""
    labels = np.full(len(truth), UNLABELLED)
    rng = generator(seed, f"labels of {truth.domain}")
    for label, quota in quotas.items():
        rows = np.flatnonzero(truth.labels == label)
        if len(rows) <= quota:
            raise InputError(
                f"The split labels {quota} images of {classes[label] if label >= 0 else 'unknown'} "
                f"in {truth.domain}, which has {len(rows)}, and so leaves none to score. "
                "Add images, or ask for fewer labels in a split file."
            )
        labels[rng.choice(rows, quota, replace=False)] = label
    return labels


def answer_key(dataset: Dataset, task: Task, *truths: Side) -> AnswerKey:
    """From the true labels of the source and of the target."""
    paths, labels, original = [], [], []
    for role, truth in zip(ROLES, truths, strict=True):
        rows, domain = task[role].unlabelled, dataset.domains[truth.domain]
        paths += [domain.paths[image] for image in truth.images[rows]]
        labels.append(truth.labels[rows])
        original.append(domain.labels[truth.images[rows]])
    return AnswerKey(
        task.classes,
        tuple(paths),
        np.concatenate(labels),
        task.new_classes,
        np.concatenate(original),
    )
