"""Make a card for a dataset that the catalogue does not know."""

from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path

from shiftbench.datamodules.datasets.catalogue import Card, DomainCard, cards
from shiftbench.datamodules.datasets.class_table import ClassTable, read_class_table
from shiftbench.datamodules.datasets.folders import Listing
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.names import spelling
from shiftbench.datamodules.splits import Split

SETTING_OF = {
    (False, False): "closed",
    (True, False): "partial",
    (False, True): "open",
    (True, True): "universal",
}
"""By whether there are source-private and target-private classes."""


def describe(name: str, listing: Listing, folder: Path | None) -> tuple[Card, Listing]:
    """The card, and the listing with one spelling for each class."""
    listing = _respell(listing)
    classes = tuple(sorted({c for domain in listing.values() for c in domain}))
    table = ClassTable({}, {})
    if folder and (file := folder / "classes.csv").exists():
        table = read_class_table(file, classes)
        if lacking := set(classes) - table.wnids.keys():
            raise InputError(f"{file} has no line for {some(lacking)}. Add one for each class.")
    if any(card.answers_to(name) for card in cards().values()):
        name = f"own-{name}"  # It must not pass for the benchmark on a board.
    domains = {
        domain: DomainCard(sum(map(len, its.values())), lacks=tuple(set(classes) - its.keys()))
        for domain, its in listing.items()
    }
    return Card(name, classes, domains, _splits(listing, table), table.wnids), listing


def _respell(listing: Listing) -> Listing:
    """Spellings are merged across domains, unless one domain tells them apart."""
    apart = {s for d in listing.values() for s, n in Counter(map(spelling, d)).items() if n > 1}
    first: dict[str, str] = {}
    return {
        domain: {
            name if spelling(name) in apart else first.setdefault(spelling(name), name): images
            for name, images in sorted(classes.items())
        }
        for domain, classes in sorted(listing.items())
    }


def _splits(listing: Listing, table: ClassTable) -> dict[str, dict[str, Split]]:
    """The classes that all domains have, those of `classes.csv`, and each pair as it comes."""
    splits: dict[str, dict[str, Split]] = defaultdict(dict)

    def add(name: str, source: set[str], target: set[str]) -> None:
        parts = source & target, source - target, target - source
        shared, source_private, target_private = (tuple(sorted(part)) for part in parts)
        setting = SETTING_OF[bool(source_private), bool(target_private)]
        named = splits[setting]
        same = any((set(s.in_source), set(s.in_target)) == (source, target) for s in named.values())
        if shared and not same:
            named[name] = Split(name, shared, source_private, target_private)
            if setting == "open":
                splits["open-domain"][name] = named[name]

    common = set.intersection(*map(set, listing.values()))
    add("common", common, common)
    add("classes-csv", {name for name, known in table.known.items() if known}, set(table.known))
    for source, target in permutations(listing, 2):
        add(f"{source}-to-{target}", set(listing[source]), set(listing[target]))
    return dict(splits)
