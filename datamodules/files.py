"""Where data and caches live, and how a file is written safely."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path


def data_folder(chosen: Path | None = None) -> Path:
    return (chosen or Path(os.environ.get("SHIFTBENCH_DATA") or "data")).expanduser()


def cache_folder() -> Path:
    folder = os.environ.get("SHIFTBENCH_CACHE") or user_cache_path("shiftbench")
    return Path(folder).expanduser().absolute()


@contextmanager
def atomically(file: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `file` only if the block ends well."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid4().hex}{file.suffix}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with atomically(file) as draft:
        draft.write_text(text, encoding="utf-8")
