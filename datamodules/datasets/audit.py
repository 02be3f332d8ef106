"""Look at every image of a copy: `shiftbench data check`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import cpu_count

from shiftbench.datamodules.datasets.digests import file_digests
from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.images import BrokenImages, Preprocessing, decode

GLANCE = Preprocessing(size=1, crop=1, mean=(0,), std=(1,), interpolation="nearest")
BLOCK = 512


@dataclass(frozen=True)
class Audit:
    unreadable: list[str]
    duplicates: list[list[str]]
    """Groups of files with the same bytes."""
    contradictions: list[list[str]]
    """Those of the groups that span more than one class."""


def audit(survey: Survey, track: Callable[[Sequence[int]], Iterable[int]] = iter) -> Audit:
    """`track` wraps the loop over blocks of images, to show progress."""
    classes = {
        path: name
        for domain in survey.listing.values()
        for name in survey.card.classes
        for path in domain.get(name, ())
    }
    paths = sorted(classes)
    unreadable: list[str] = []
    for start in track(range(0, len(paths), BLOCK)):
        try:
            decode(
                [survey.origin / p for p in paths[start : start + BLOCK]], GLANCE, cpu_count() or 1
            )
        except BrokenImages as error:
            unreadable += error.faults

    paths = [path for path in paths if not unreadable or (survey.origin / path).exists()]
    copies = defaultdict(list)
    for path, key in zip(paths, file_digests(survey.origin, paths).tolist(), strict=True):
        copies[key].append(path)
    duplicates = [group for group in copies.values() if len(group) > 1]
    contradictions = [group for group in duplicates if len({classes[p] for p in group}) > 1]
    return Audit(sorted(unreadable), duplicates, contradictions)
