"""One LightningDataModule for each setting: how it poses a task, and how that is judged."""

from typing import ClassVar

import numpy as np

from datamodules.catalogue import Card
from datamodules.dataset import Dataset
from datamodules.errors import choose
from datamodules.module import TaskDataModule
from datamodules.splits import Split
from datamodules.task import UNKNOWN, UNLABELLED, AnswerKey, Side, Task


class Setting(TaskDataModule):
    """A labelled source and an unlabelled target, every image of which is scored."""

    name: str
    aliases: ClassVar[tuple[str, ...]]
    metrics: ClassVar[tuple[str, ...]]
    """What a board shows. The first is the headline."""
    frozen_scale: ClassVar[int] = 1
    """UniOOD trains twice as long on frozen features where there are no unknown classes."""

    @classmethod
    def split(cls, card: Card, name: str | None = None) -> Split:
        splits = card.splits[cls.name]
        return choose(f"{cls.name} split of {card.name} called", name or next(iter(splits)), splits)

    @classmethod
    def pose(
        cls, dataset: Dataset, split: Split, source: str, target: str
    ) -> tuple[Task, AnswerKey]:
        """Divide two domains into what a method may know and what it is scored against."""
        classes = tuple(sorted(split.shared + split.source_private))
        index = {name: label for label, name in enumerate(classes)}
        relabel = np.array([index.get(name, UNKNOWN) for name in dataset.card.classes])

        def side(name: str, kept: tuple[str, ...]) -> Side:
            labels = dataset.domains[name].labels
            images = np.flatnonzero(np.isin(dataset.card.classes, kept)[labels])
            return Side(name, images, relabel[labels[images]])

        truth = side(target, split.shared + split.target_private)
        hidden = Side(target, truth.images, np.full(len(truth), UNLABELLED))
        paths = tuple(dataset.domains[target].paths[image] for image in truth.images)
        return Task(classes, side(source, classes), hidden), AnswerKey(classes, paths, truth.labels)


class ClosedSet(Setting):
    """Both domains have the same classes."""

    name = "closed"
    aliases = ("cda",)
    metrics = ("accuracy", "class_accuracy", "accuracy_with_rejection")
    frozen_scale = 2


class PartialSet(Setting):
    """The target has only some of the source's classes."""

    name = "partial"
    aliases = ("pda",)
    metrics = ClosedSet.metrics
    frozen_scale = 2


class OpenSet(Setting):
    """The target has the source's classes, and others that are to be rejected as unknown."""

    name = "open"
    aliases = ("oda",)
    metrics = ("h_score", "os", "os_star", "unk")


class Universal(Setting):
    """Each domain has classes that the other lacks."""

    name = "universal"
    aliases = ("opda", "unida")
    metrics = OpenSet.metrics


SETTINGS: dict[str, type[Setting]] = {
    setting.name: setting for setting in (ClosedSet, PartialSet, OpenSet, Universal)
}


def find_setting(name: str) -> type[Setting]:
    aliases = {alias: setting for setting in SETTINGS.values() for alias in setting.aliases}
    return choose("setting", name.lower(), SETTINGS | aliases)
