"""Datasets that come as one list of `<path> <label>` lines for each domain."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from shiftbench.datamodules.datasets.folders import IMAGE_SUFFIXES, Listing, stray
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.tables import read_text

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
LINE = re.compile(rf'"?(.+(?:{_SUFFIX}))"?[\s,;]+"?([^\s,;"][^"]*?)"?[\s,;]*', re.IGNORECASE)


def find_lists(folder: Path) -> list[Path]:
    """The text files that start as lists do, in the folder or in its `image_list/`."""

    def is_list(file: Path) -> bool:
        with file.open("rb") as content:
            start = content.read(4096).replace(b"\0", b"").decode("ascii", "ignore")
        return any(LINE.fullmatch(line.strip()) for line in start.splitlines()[:10])

    files = sorted([*folder.glob("*"), *folder.glob("image_list/*")])
    texts = [f for f in files if f.suffix.lower() == ".txt" and not stray(f.name) and f.is_file()]
    lists = list(filter(is_list, texts))
    if lists and (empty := [file for file in texts if not file.stat().st_size]):
        raise InputError(f"{empty[0]} is empty, beside other lists. Write it again or remove it.")
    return lists


def read_list(file: Path) -> dict[str, str]:
    """Each path's label. Paths may have spaces; numbers lose their leading zeros."""
    labels: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, read_text(file).split("\n")), 1):
        if not line.strip(",;") or line.startswith("#"):
            continue
        if not (match := LINE.fullmatch(line)):
            raise InputError(f"{file}, line {number}: {line[:80]!r} is not '<image> <label>'.")
        path = PurePosixPath(match[1].replace("\\", "/")).as_posix()
        label = re.sub(r"^0*(\d+)(\.0+)?$", r"\1", match[2])
        if labels.setdefault(path, label) != label:
            raise InputError(f"{file}, line {number}: {path} had another label before. Keep one.")
    return labels


def listed_listing(folder: Path, files: list[Path]) -> Listing:
    """A domain is named for its list."""
    if len({file.stem for file in files}) < len(files):
        raise InputError(f"{folder} has two lists for one domain: {some([*map(str, files)])}.")
    lists = {file.stem: dict(_locate(folder, file, read_list(file))) for file in files}
    listing: Listing = {domain: {} for domain in lists}
    for domain, names in _class_names(lists).items():
        for path, label in lists[domain].items():
            listing[domain].setdefault(names[label], []).append(path)
    return listing


def _locate(folder: Path, file: Path, labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Paths start in the dataset's folder, in the domain's, or in the list's."""
    bases = dict.fromkeys([Path(), Path(file.stem), file.parent.relative_to(folder)])
    sample = list(labels)[:20]
    base = max(bases, key=lambda base: sum((folder / base / path).is_file() for path in sample))
    if missing := [path for path in labels if not (folder / base / path).is_file()]:
        raise InputError(f"{file} lists images that {folder / base} lacks: {some(missing)}.")
    return (((base / path).as_posix(), label) for path, label in labels.items())


def _class_names(lists: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, str]]:
    """For each domain, the class that each label stands for.

    Numbers are often not alphabetical, or differ between lists, so a number that goes with just one
    folder takes the folder's name.
    """
    seen = {
        domain: {(label, PurePosixPath(path).parent.name) for path, label in labels.items()}
        for domain, labels in lists.items()
    }
    named = {domain: _folder_names(pairs) for domain, pairs in seen.items()}
    if all(len(named[domain]) == len(pairs) > 1 for domain, pairs in seen.items()):
        return named
    together = set().union(*seen.values())
    width = max((len(label) for label, _ in together if label.isdecimal()), default=0)
    names = {label: label.zfill(width) if label.isdecimal() else label for label, _ in together}
    return dict.fromkeys(lists, names | _folder_names(together))


def _folder_names(pairs: set[tuple[str, str]]) -> dict[str, str]:
    folders, labels = defaultdict(set), defaultdict(set)
    for label, folder in pairs:
        folders[label].add(folder)
        labels[folder].add(label)
    return {
        label: folder
        for label, folder in pairs
        if folder and label.isdecimal() and len(folders[label]) == len(labels[folder]) == 1
    }
