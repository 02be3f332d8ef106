"""Hash image files, and remember each hash for as long as its file is untouched."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shiftbench.datamodules.datasets.dataset import Digests
from shiftbench.datamodules.files import atomically, cache_folder
from shiftbench.datamodules.hashing import digest, fingerprint
from shiftbench.datamodules.images import BrokenImages

SETTLED_NS = 2_000_000_000
"""A file that is younger than this could change again within one tick of its file system."""
BLOCK = 4096
READERS = 16
"""Threads that wait for the disk, which is slower than the hash."""


def file_digests(folder: Path, paths: Sequence[str]) -> Digests:
    """Any write changes a file's ctime, even one that keeps its size and restores its mtime."""
    files = [os.path.join(folder, path) for path in paths]  # noqa: PTH118 (pathlib is 5× slower)
    stamps, settled = _stamps(files)
    memo = cache_folder() / "digests" / f"{fingerprint(str(folder))}.npy"
    old_stamps, old_digests = np.load(memo) if memo.exists() else np.zeros((2, 1), np.uint64)
    places = old_stamps.searchsorted(stamps).clip(max=len(old_stamps) - 1)
    digests = old_digests[places]
    new = np.flatnonzero(old_stamps[places] != stamps)

    def fill(start: int) -> None:
        for i in new[start : start + BLOCK].tolist():
            with open(files[i], "rb", buffering=0) as file:  # noqa: PTH123
                digests[i] = digest(file.read())

    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(fill, range(0, len(new), BLOCK)))
    if settled[new].any():
        kept = np.stack([stamps, digests])[:, settled]
        with atomically(memo) as draft:
            np.save(draft, kept[:, kept[0].argsort()])
    return digests


def _stamps(files: Sequence[str]) -> tuple[Digests, NDArray[np.bool_]]:
    stamps, settled, faults = [], [], []
    long_ago = time.time_ns() - SETTLED_NS
    for file in files:
        try:
            s = os.stat(file)  # noqa: PTH116
        except OSError as error:
            faults.append(f"{file}: {error.strerror}")
            continue
        stamps.append(digest(b"%a %d %d %d" % (file, s.st_size, s.st_mtime_ns, s.st_ctime_ns)))
        settled.append(s.st_ctime_ns < long_ago)
    if faults:
        raise BrokenImages(faults)
    return np.array(stamps, np.uint64), np.array(settled, bool)
