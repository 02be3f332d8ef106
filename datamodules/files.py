"""Where data and caches live, and how a file is written safely."""

import errno
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, overload
from uuid import uuid4

from platformdirs import user_cache_path

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.hashing import fingerprint

DRAFTS = ".draft-*"
"""Files that are being written, or were when their process was killed."""


@overload
def user_path(path: str | Path) -> Path: ...
@overload
def user_path(path: str | Path | None) -> Path | None: ...
def user_path(path: str | Path | None) -> Path | None:
    """Return a path that a user gave, with `~` expanded."""
    return None if path is None else Path(path).expanduser()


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


def cached_json(kind: str, key: Sequence[str | bytes], compute: Callable[[], Any]) -> Any:
    """Return the JSON data that `compute` gives, from the cache if it has it under this key."""
    file = cache_folder() / kind / f"{fingerprint(*key)}.json"
    if file.exists():
        return json.loads(file.read_bytes())
    text = json.dumps(compute())
    with suppress(OSError):  # A shared cache may be read-only.
        write_text(file, text)
    return json.loads(text)


def refuse_foreign(file: Path, mark: str, message: str) -> None:
    """Raise if a file has content that shiftbench did not write.

    Args:
        file: The file that is about to be replaced.
        mark: A regular expression that matches near the start of every such file of ours.
        message: What to tell the user.
    """
    if file.is_file():
        with file.open("rb") as content:
            start = content.read(4096)
        if start and not re.search(mark.encode(), start):
            raise InputError(message)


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
