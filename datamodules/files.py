"""Where data and caches live, and how a file is written safely."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path

from datamodules.errors import InputError

DRAFTS = ".draft-*"
"""Files that are being written, or were when their process was killed."""


def data_folder(chosen: Path | None = None) -> Path:
    return (chosen or Path(os.environ.get("SHIFTBENCH_DATA") or "data")).expanduser()


def cache_folder() -> Path:
    folder = os.environ.get("SHIFTBENCH_CACHE") or user_cache_path("shiftbench")
    return Path(folder).expanduser().absolute()


@contextmanager
def atomically(file: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `file` only if the block ends well."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(DRAFTS.replace("*", uuid4().hex) + file.suffix)
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with atomically(file) as draft:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"The disk of {folder} is full. What was finished is safe: free some space, and run "
            "the same command again."
        ) from None
