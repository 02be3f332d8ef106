"""Weakly supervised open-set adaptation (Tan, Jiao and Zheng, CVPR 2019)."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from shiftbench.datamodules.datasets.catalogue import Card
from shiftbench.datamodules.datasets.dataset import Dataset
from shiftbench.datamodules.errors import Inapplicable
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.settings.base import Setting, answer_key, generator, reveal_labels
from shiftbench.datamodules.splits import WeakSplit, read_split
from shiftbench.datamodules.task import ROLES, UNKNOWN, Task


class WeakSetting(Setting[WeakSplit]):
    """Both domains have a few labels, for partly different classes, and both are scored."""

    name = "weak"
    aliases = ("wsoda",)
    metrics = ("accuracy", "h_score", "os", "os_star", "unk")
    symmetric = True

    @classmethod
    def by_counts(cls, card: Card, *counts: int) -> WeakSplit:
        return WeakSplit("-".join(["random", *map(str, counts)]), *counts)

    @classmethod
    def from_file(cls, card: Card, file: Path) -> WeakSplit:
        return read_split(file, WeakSplit)

    @classmethod
    def check(cls, card: Card, split: WeakSplit) -> None:
        needed = split.in_both + 2 * split.in_each + 2 * split.unknown
        if needed > len(card.classes) or split.in_both + split.in_each < 2 or not split.unknown:
            raise Inapplicable(
                f"The weak split {split.counts} does not fit the {len(card.classes)} classes of "
                f"{card.name}. In a/b/c, each domain labels a + b classes, at least 2, and has "
                "c unknown ones, at least 1, which takes a + 2b + 2c classes."
            )

    @classmethod
    def make_task(
        cls, dataset: Dataset, split: WeakSplit, source: str, target: str, seed: int = 0
    ) -> tuple[Task, AnswerKey]:
        order = generator(seed, "classes").permutation(dataset.card.classes)
        sizes = [split.in_both, *[split.in_each] * 2, *[split.unknown] * 2]
        both, *own = (part.tolist() for part in np.split(order, np.cumsum(sizes)))
        classes = tuple(sorted(both + own[0] + own[1]))

        truths, sides = [], []
        for i, domain in enumerate((source, target)):
            truth = dataset.side(domain, (*classes, *own[2 + i]), classes)
            quotas = {classes.index(name): split.labels for name in sorted(both + own[i])}
            labels = reveal_labels(truth, quotas | {UNKNOWN: split.unknown_labels}, classes, seed)
            truths.append(truth)
            sides.append(replace(truth, labels=labels))
        task = Task(classes, sides[0], sides[1], scored=ROLES)
        return task, answer_key(dataset, task, *truths)
