"""The settings with a labelled source, in which the target is scored."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from shiftbench.datamodules.datasets.catalogue import Card
from shiftbench.datamodules.datasets.dataset import Dataset
from shiftbench.datamodules.errors import Inapplicable, InputError, some
from shiftbench.datamodules.names import Names
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.settings.base import Setting, answer_key, generator, reveal_labels
from shiftbench.datamodules.splits import Split, read_split
from shiftbench.datamodules.task import Side, Task


class OneWay(Setting[Split]):
    source_private: ClassVar[bool]
    """Whether the source has labelled classes that the target lacks."""
    target_private: ClassVar[bool]

    @classmethod
    def by_counts(cls, card: Card, *counts: int) -> Split:
        """Shared, source-private and target-private classes follow each other alphabetically."""
        a, b, c = np.cumsum(counts)
        if c > len(card.classes):
            raise Inapplicable(f"{card.name} has {len(card.classes)} classes, not {c}.")
        name = "-".join(["alphabetical", *map(str, counts)])
        classes = tuple(sorted(card.classes, key=str.casefold))
        return Split(name, classes[:a], classes[a:b], classes[b:c])

    @classmethod
    def from_file(cls, card: Card, file: Path) -> Split:
        split, classes = read_split(file, Split), Names(card.classes)
        written = [name for part in Split.PARTS for name in getattr(split, part)]
        found = {name: classes.find(name) or "" for name in written}
        if foreign := [name for name in found if not found[name]]:
            raise Inapplicable(f"{file} names classes that {card.name} lacks: {some(foreign)}.")
        if twice := [
            name for name, n in Counter(map(found.get, written)).items() if n > 1 and name
        ]:
            raise InputError(f"{file} names {some(twice)} twice. Give each class one part.")
        if foreign := list(split.source_images.keys() - card.domains.keys()):
            raise InputError(f"{file} names {some(foreign)}; the domains are {some(card.domains)}.")
        parts = {p: tuple(sorted(found[name] for name in getattr(split, p))) for p in Split.PARTS}
        return replace(split, **parts)  # type: ignore[arg-type]

    @classmethod
    def check(cls, card: Card, split: Split) -> None:
        private = bool(split.source_private), bool(split.target_private)
        if not split.shared or private != (cls.source_private, cls.target_private):
            form = f"n/{'n' if cls.source_private else 0}/{'n' if cls.target_private else 0}"
            raise Inapplicable(f"A {cls.name} split has the form {form}, not {split.counts}.")
        if len(split.shared + split.source_private) < 2:
            raise InputError("The source needs at least two classes.")

    @classmethod
    def make_task(
        cls, dataset: Dataset, split: Split, source: str, target: str, seed: int = 0
    ) -> tuple[Task, AnswerKey]:
        classes = cls.classes(split)
        labelled = dataset.side(source, split.in_source, classes)
        if source in split.source_images:
            labelled = _subsample(dataset, labelled, split.source_images[source], seed)
        truth = dataset.side(target, split.in_target, classes)
        shared = [classes.index(name) for name in split.shared] if split.target_labels else []
        granted = reveal_labels(truth, dict.fromkeys(shared, split.target_labels), classes, seed)
        task = cls.describe(Task(classes, labelled, replace(truth, labels=granted)), dataset, split)
        return task, answer_key(dataset, task, labelled, truth)

    @classmethod
    def classes(cls, split: Split) -> tuple[str, ...]:
        return tuple(sorted(split.shared + split.source_private))

    @classmethod
    def describe(cls, task: Task, dataset: Dataset, split: Split) -> Task:
        """Add what else the setting tells a method."""
        return task


class ClosedSetting(OneWay):
    """Both domains have the same classes."""

    name = "closed"
    aliases = ("cda",)
    source_private, target_private = False, False
    metrics = ("accuracy", "class_accuracy", "accuracy_with_rejection")
    frozen_scale = 2


class PartialSetting(OneWay):
    """The target has only some of the source's classes."""

    name = "partial"
    aliases = ("pda",)
    source_private, target_private = True, False
    metrics = ClosedSetting.metrics
    frozen_scale = 2


class OpenSetting(OneWay):
    """The target has the source's classes, and others that are to be rejected as unknown."""

    name = "open"
    aliases = ("oda",)
    source_private, target_private = False, True
    metrics = ("h_score", "os", "os_star", "unk")


class UniversalSetting(OneWay):
    """Each domain has classes that the other lacks."""

    name = "universal"
    aliases = ("opda", "unida")
    source_private, target_private = True, True
    metrics = OpenSetting.metrics


class OpenDomainSetting(OneWay):
    """The target's new classes are to be named. Their names and WordNet ids are given."""

    name = "open-domain"
    aliases = ("uodr",)
    source_private, target_private = False, True
    metrics = ("accuracy", "known_accuracy", "unknown_accuracy")

    @classmethod
    def check(cls, card: Card, split: Split) -> None:
        super().check(card, split)
        if lacking := set(split.in_target) - card.wnids.keys():
            raise Inapplicable(
                f"open-domain needs a WordNet id for each class, and {card.name} has none for "
                f"{some(lacking, 3)}. A dataset of your own gives them in a classes.csv."
            )

    @classmethod
    def classes(cls, split: Split) -> tuple[str, ...]:
        return (*sorted(split.shared), *sorted(split.target_private))

    @classmethod
    def describe(cls, task: Task, dataset: Dataset, split: Split) -> Task:
        wnids = tuple(dataset.card.wnids[name] for name in task.classes)
        return replace(
            task, new_classes=len(split.target_private), wnids=wnids, graph=dataset.card.graph
        )


def _subsample(dataset: Dataset, side: Side, most: int, seed: int) -> Side:
    """A random few of each class. Unknown classes count one by one, though they share a label."""
    rng = generator(seed, f"images of {side.domain}")
    classes = dataset.domains[side.domain].labels[side.images]
    picks = [rng.permutation(np.flatnonzero(classes == c))[:most] for c in np.unique(classes)]
    rows = np.sort(np.concatenate(picks))
    return Side(side.domain, side.images[rows], side.labels[rows])
