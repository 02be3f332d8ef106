"""Find images, and read domains and classes from the folders that they lie in."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from shiftbench.datamodules.datasets.catalogue import Card
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.names import Names, spelling

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".ppm", ".pgm"),
)

Tree: TypeAlias = Mapping[tuple[str, ...], list[str]]
"""The images in each folder. Folders are split into parts, and images are whole relative paths."""
Listing: TypeAlias = dict[str, dict[str, list[str]]]
"""The images of each class of each domain."""


def walk(root: Path) -> Tree:
    """The images below a folder, without what systems and editors leave there."""

    def refuse(error: OSError) -> None:
        raise error

    tree = {}
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = [
            name for name in folders if not stray(name) and not _alias(Path(parent, name))
        ]
        parts = Path(parent).relative_to(root).parts
        prefix = "".join(f"{part}/" for part in parts)
        if images := [prefix + name for name in files if _image(name)]:
            tree[parts] = images
    return tree


def tree_of(paths: Iterable[str]) -> Tree:
    folders = defaultdict(list)
    for path in paths:
        folders[path.rpartition("/")[0]].append(path)
    return {tuple(filter(None, folder.split("/"))): images for folder, images in folders.items()}


def stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def official_listing(card: Card, tree: Tree) -> Listing:
    """The card's domains, wherever archives put them and however they spell them.

    A domain is the first folder of a path to have its name, so VisDA's class `train` is not one.
    """
    domains = {spelling(f): d for d, facts in card.domains.items() for f in (d, *facts.folders)}
    classes = Names(card.classes)
    listing: Listing = {name: {} for name in card.domains}
    for parts, images in tree.items():
        for depth, part in enumerate(parts[:-1]):
            if domain := domains.get(spelling(part)):
                name = next(filter(None, map(classes.find, parts[depth + 1 :])), parts[-1])
                listing[domain].setdefault(name, []).extend(images)
                break
    return listing


def own_listing(tree: Tree, origin: Path) -> Listing:
    """`<domain>/<class>/<images>`. A level with one folder, such as `images/`, is passed over."""
    domains: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(dict)
    for parts, images in _unwrap({p: images for p, images in tree.items() if p}, keep=2).items():
        domains[parts[0]][parts[1:]] = images
    # A folder of figures or of unsorted images is no domain.
    domains = {name: folders for name, folders in domains.items() if any(folders)}
    if len(domains) < 2:
        raise InputError(
            f"{origin} must hold at least two domains, as <domain>/<class>/<images> or as one "
            f"<domain>.txt of '<path> <label>' lines for each. It has {some(domains) or 'none'}."
        )
    return {name: class_listing(name, folders, origin) for name, folders in sorted(domains.items())}


def class_listing(domain: str, tree: Tree, origin: Path) -> dict[str, list[str]]:
    """The images of each class of one domain."""
    loose = tree.get((), [])
    tree = _unwrap({parts: images for parts, images in tree.items() if parts}, keep=1)
    if loose:
        raise InputError(f"{origin}: {some(loose, 3)} has no class. Move it into a class's folder.")
    inner = Counter(name for _, name in {p[:2] for p in tree if len(p) > 1 and p[:1] not in tree})
    if repeated := [name for name, count in inner.items() if count > 1 and len(inner) > 1]:
        raise InputError(
            f"{origin}: the classes of {domain} could be {some({p[0] for p in tree}, 3)} or "
            f"{some(repeated, 3)}. Keep one level of folders between a domain and its images."
        )
    classes: dict[str, list[str]] = {}
    for parts, images in tree.items():
        classes.setdefault(parts[0], []).extend(images)
    return classes


def _unwrap(tree: Tree, keep: int) -> Tree:
    while len({parts[0] for parts in tree}) == 1 and all(len(parts) > keep for parts in tree):
        tree = {parts[1:]: images for parts, images in tree.items()}
    return tree


def _image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not stray(name)


def _alias(folder: Path) -> bool:
    """A link to a folder beside it, such as Real_World to `Real World`, or to one above it."""
    if not folder.is_symlink():
        return False
    real, parent = folder.resolve(), folder.parent.resolve()
    return parent.is_relative_to(real) or (real.parent == parent and not stray(real.name))
