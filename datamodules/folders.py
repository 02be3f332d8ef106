"""Read a dataset from `<domain>/<class>/<images>`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from datamodules.catalogue import Card
from datamodules.dataset import Dataset, Domain
from datamodules.errors import InputError, some
from datamodules.hashing import digest

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff")


def read_folder(card: Card, folder: Path) -> Dataset:
    """The complete copy of `card`'s dataset in `folder`."""
    return assemble(
        card, folder, list_images(folder), lambda path: digest((folder / path).read_bytes())
    )


def list_images(folder: Path) -> Iterator[str]:
    """The images below a folder, relative to it, without what systems and editors leave there."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _stray(name)]
        prefix = Path(parent).relative_to(folder).as_posix()
        for name in files:
            if name.lower().endswith(IMAGE_SUFFIXES) and not _stray(name):
                yield f"{prefix}/{name}"


def assemble(
    card: Card, origin: Path, paths: Iterable[str], digest_of: Callable[[str], int]
) -> Dataset:
    """Sort paths into the card's domains and classes, and refuse a copy that is not complete.

    The first folder of a path is its domain and the last its class, so Office-31's `images/`
    level may be there or not.
    """
    found: dict[str, dict[str, str]] = {name: {} for name in card.domains}
    for path in sorted(paths):
        parts = path.split("/")
        if len(parts) >= 3 and parts[0] in found:
            found[parts[0]][path] = parts[-2]

    faults = [
        fault for name in found for fault in _faults(card, name, Counter(found[name].values()))
    ]
    if faults:
        raise InputError(
            f"{origin} is not a complete copy of {card.name}: {'; '.join(faults)}. "
            f"To get one, {card.how_to_get or 'delete it and run again'}."
        )

    index = {name: label for label, name in enumerate(card.classes)}
    domains = {
        name: Domain.in_content_order(
            list(classes), [index[c] for c in classes.values()], [digest_of(p) for p in classes]
        )
        for name, classes in found.items()
    }
    return Dataset(card, origin, domains)


def _faults(card: Card, domain: str, sizes: Counter[str]) -> Iterator[str]:
    if not sizes:
        yield f"{domain} is missing"
        return
    if missing := set(card.classes) - set(sizes):
        yield f"{domain} lacks the classes {some(missing)}"
    if extra := set(sizes) - set(card.classes):
        yield f"{domain} has the foreign classes {some(extra)}"
    if sizes.total() != card.domains[domain]:
        yield f"{domain} has {sizes.total()} images, not {card.domains[domain]}"


def _stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
