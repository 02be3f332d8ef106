"""I2WebV, whose target is a flat folder with its labels in two text files."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from shiftbench.datamodules.datasets.catalogue import Card
from shiftbench.datamodules.datasets.folders import Listing, Tree, official_listing
from shiftbench.datamodules.datasets.lists import read_list, read_text
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.splits import Split

LABELS, SYNSETS = "val_filelist.txt", "synsets.txt"


def find(folder: Path, name: str) -> Path | None:
    """Archives put it at the top, in `info/`, or in a folder around that."""
    places = (name, f"*/{name}", f"*/info/{name}")
    return next((file for place in places for file in sorted(folder.glob(place))), None)


def read_webvision(card: Card, folder: Path, tree: Tree) -> tuple[Card, Listing]:
    """Classes are named by their WordNet ids. The known ones are those of ImageNet's folders."""
    labels, synsets = find(folder, LABELS), find(folder, SYNSETS)
    if not labels or not synsets:
        raise InputError(
            f"{folder} needs WebVision's {LABELS} and info/{SYNSETS}. See {card.page}."
        )
    wnids = [line.split()[0] for line in read_text(synsets).splitlines() if line.strip()]
    if not all(re.fullmatch(r"n\d{8}", wnid) for wnid in wnids):
        raise InputError(f"Every line of {synsets} must start with a WordNet id.")
    card = replace(card, classes=tuple(sorted(set(wnids))), wnids={w: w for w in wnids})
    listing = official_listing(card, tree)

    flat = (path for parts, paths in tree.items() for path in paths)
    places = {name: p for p in flat if (name := p.rpartition("/")[2]).startswith("val")}
    listing["webvision"] = {}
    for path, label in read_list(labels).items():
        if not label.isdecimal() or int(label) >= len(wnids):
            raise InputError(f"{labels} gives {path} the label {label}, which {SYNSETS} lacks.")
        if place := places.get(PurePosixPath(path).name):
            listing["webvision"].setdefault(wnids[int(label)], []).append(place)
    if foreign := listing["imagenet"].keys() - card.wnids.keys():
        raise InputError(
            f"{synsets} lacks ImageNet's classes {some(foreign)}. Use WebVision 2.0's."
        )

    known = tuple(sorted(listing["imagenet"]))
    new = tuple(sorted(set(wnids) - set(known)))
    domains = dict(card.domains, imagenet=replace(card.domains["imagenet"], lacks=new))
    return replace(card, domains=domains, splits=splits(known, new)), listing


def splits(known: tuple[str, ...], new: tuple[str, ...]) -> dict[str, dict[str, Split]]:
    """No paper has a partial or a universal split. Ours share every second known class."""
    return {
        "closed": {"uodtn": Split("uodtn", known)},
        "partial": {"shiftbench": Split("shiftbench", known[::2], known[1::2])},
        "open": {"uodtn": Split("uodtn", known, (), new)},
        "universal": {"shiftbench": Split("shiftbench", known[::2], known[1::2], new)},
        "open-domain": {"uodtn": Split("uodtn", known, (), new)},
    }
