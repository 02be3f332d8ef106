"""Work out which dataset a folder or a feature file holds, and whether all of it is there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shiftbench.datamodules.datasets import webvision
from shiftbench.datamodules.datasets.catalogue import INCOMPLETE, Card, cards
from shiftbench.datamodules.datasets.dataset import Dataset, Digests, Domain
from shiftbench.datamodules.datasets.folders import (
    Listing,
    Tree,
    official_listing,
    own_listing,
    walk,
)
from shiftbench.datamodules.datasets.lists import find_lists, listed_listing
from shiftbench.datamodules.datasets.own import describe
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.names import Names


@dataclass(frozen=True)
class Survey:
    """A copy's images by domain and class. None of them has been opened yet."""

    card: Card
    origin: Path
    listing: Listing
    lists: tuple[str, ...] = ()
    """The list files that it was read from, if any."""

    @classmethod
    def of_folder(cls, folder: Path, card: Card | None = None) -> Self:
        """As the card's dataset. Without a card, as whichever dataset it turns out to be."""
        if card is None and webvision.find(folder, webvision.LABELS):
            card = cards()["i2webv"]
        if card and card.name == "i2webv":
            card, listing = webvision.read_webvision(card, folder, walk(folder))
            return cls(card, folder, listing)
        if card is None and len(lists := find_lists(folder)) > 1:
            listing = listed_listing(folder, lists)
            tree: Tree = {(d, c): images for d in listing for c, images in listing[d].items()}
            found = cls._recognise(tree, folder) or cls._own(listing, folder)
            return replace(found, lists=tuple(file.name for file in lists))
        return cls.of_tree(walk(folder), folder, card)

    @classmethod
    def of_tree(cls, tree: Tree, origin: Path, card: Card | None = None) -> Self:
        if card:
            return cls(card, origin, official_listing(card, tree))
        return cls._recognise(tree, origin) or cls._own(own_listing(tree, origin), origin)

    @classmethod
    def _recognise(cls, tree: Tree, origin: Path) -> Self | None:
        """A benchmark under another name keeps its splits."""
        for card in cards().values():
            survey, classes = cls.of_tree(tree, origin, card), Names(card.classes)
            if survey.missing() or survey.foreign():
                continue
            # A further domain of the same classes makes it the user's own dataset.
            alike = sum(len(tree[parts]) for parts in tree if parts and classes.find(parts[-1]))
            if alike == sum(map(survey.images, card.domains)):
                return survey
        return None

    @classmethod
    def _own(cls, listing: Listing, origin: Path) -> Self:
        folder = origin if origin.is_dir() else None
        card, listing = describe(origin.name if folder else origin.stem, listing, folder)
        return cls(card, origin, listing)

    def images(self, domain: str) -> int:
        return sum(len(self.listing[domain].get(name, ())) for name in self.card.classes)

    def foreign(self) -> set[str]:
        """Folders that are none of the dataset's classes. They are left out."""
        return {name for classes in self.listing.values() for name in classes} - {
            *self.card.classes
        }

    def missing(self) -> list[str]:
        """The domains and classes without which no split is the published one."""
        faults = []
        for domain, facts in self.card.domains.items():
            lacking = set(self.card.classes) - set(facts.lacks) - self.listing[domain].keys()
            if not self.listing[domain]:
                faults.append(f"{domain} is missing")
            elif lacking:
                faults.append(f"{domain} lacks the classes {some(lacking)}")
        return faults

    def miscounts(self) -> list[str]:
        return [
            f"{domain} has {self.images(domain):,} images, not {facts.images:,}"
            for domain, facts in self.card.domains.items()
            if self.images(domain) not in (facts.images, facts.also_images)
        ]

    def dataset(self, digests: Callable[[Sequence[str]], Digests]) -> Dataset:
        """A copy without the official counts gets another name, and so other boards."""
        if missing := self.missing():
            foreign = f" It has the folders {some(self.foreign())}." if self.foreign() else ""
            raise InputError(
                f"{self.origin} is not a whole copy of {self.card.name}: {'; '.join(missing)}."
                f"{foreign} Move it away and run: shiftbench data get {self.card.name}"
            )
        images = {
            domain: sorted(
                (path, label)
                for label, name in enumerate(self.card.classes)
                for path in classes.get(name, ())
            )
            for domain, classes in self.listing.items()
        }
        keys = digests([path for pairs in images.values() for path, _ in pairs])
        domains = {}
        for domain, pairs in images.items():
            paths, labels = [path for path, _ in pairs], [label for _, label in pairs]
            domains[domain] = Domain.in_content_order(paths, labels, keys[: len(pairs)])
            keys = keys[len(pairs) :]
        name = self.card.name + INCOMPLETE * bool(self.miscounts())
        return Dataset(replace(self.card, name=name), self.origin, domains)
