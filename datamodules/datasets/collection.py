"""One folder of a user's images, with class folders, with a few labels in a CSV, or with none."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from shiftbench.datamodules.datasets.dataset import Domain
from shiftbench.datamodules.datasets.digests import file_digests
from shiftbench.datamodules.datasets.folders import Tree, class_listing, walk
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.names import Names, Paths
from shiftbench.datamodules.tables import read_rows
from shiftbench.datamodules.task import UNKNOWN, UNLABELLED


def labelled_images(folder: Path) -> tuple[tuple[str, ...], Domain]:
    """The classes, and the images of `<class>/<images>`."""
    listing = class_listing(folder.name, _tree(folder), folder)
    classes = tuple(sorted(listing))
    if len(classes) < 2:
        raise InputError(f"{folder} must have a folder of images for each of two or more classes.")
    if reserved := [name for name in classes if name.casefold() == "unknown"]:
        raise InputError(
            f"{folder} has a class called {reserved[0]}, which could not be told from the label of "
            "a rejected image. Rename that folder, or move it away."
        )
    labels = {path: label for label, name in enumerate(classes) for path in listing[name]}
    return classes, _domain(folder, labels)


def unlabelled_images(folder: Path, classes: Sequence[str], labels: Path | None = None) -> Domain:
    """All that are below the folder, whose own folders mean nothing."""
    paths = [path for images in _tree(folder).values() for path in images]
    given = _read_labels(labels, paths, classes) if labels else {}
    if len(given) == len(paths):
        raise InputError(f"{labels} labels every image of {folder}, so none is left to predict.")
    return _domain(folder, dict.fromkeys(paths, UNLABELLED) | given)


def _tree(folder: Path) -> Tree:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    if not (tree := walk(folder)):
        raise InputError(f"{folder} has no images.")
    return tree


def _domain(folder: Path, labels: Mapping[str, int]) -> Domain:
    paths = sorted(labels)
    return Domain.in_content_order(paths, [labels[p] for p in paths], file_digests(folder, paths))


def _read_labels(file: Path, paths: Sequence[str], classes: Sequence[str]) -> dict[str, int]:
    """A row with an empty label leaves its image unlabelled."""
    images, names = Paths(paths), Names([*classes, "unknown"])
    index = {name: label for label, name in enumerate(classes)} | {"unknown": UNKNOWN}
    labels: dict[str, int] = {}
    for where, row in read_rows(file, "path", "label"):
        if not row["label"]:
            continue
        if (path := images.find(row["path"])) is None:
            raise InputError(
                f"{where}: {row['path']!r} names none of the target's images, or several. "
                "Give its path within the target's folder."
            )
        if (name := names.find(row["label"])) is None:
            raise InputError(
                f"{where}: the label {row['label']!r} is neither unknown nor one of the source's "
                f"classes, {some(classes)}."
            )
        if labels.setdefault(path, index[name]) != index[name]:
            raise InputError(f"{where}: {path} had another label before. Keep one.")
    if not labels:
        raise InputError(f"{file} labels no image.")
    return labels
