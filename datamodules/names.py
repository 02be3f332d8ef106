"""Match the spellings that people and archives give to one name."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property


def spelling(name: str) -> str:
    """The same for `Real World`, `Real_World` and `realworld`, or `fox` and `fox-n02118333`."""
    bare = re.sub(r"(?<=.)-n\d{8}$", "", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s_+-]", "", bare).casefold()


class Names:
    """Finds a name by any of its spellings, unless that could mean two of the names."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact = dict.fromkeys(names)
        self.loose: dict[str, str | None] = {}
        for name in self.exact:
            self.loose[spelling(name)] = None if spelling(name) in self.loose else name

    def find(self, name: str) -> str | None:
        return name if name in self.exact else self.loose.get(spelling(name))


class Paths:
    """Finds a relative path written with more or fewer folders before it, or for Windows."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.whole = {_parts(path): path for path in paths}

    @cached_property
    def _ends(self) -> dict[tuple[str, ...], str | None]:
        ends: dict[tuple[str, ...], str | None] = {}
        for parts, path in self.whole.items():
            for end in (parts[i:] for i in range(1, len(parts))):
                ends[end] = None if end in ends else path
        return ends

    def find(self, path: str) -> str | None:
        parts = _parts(path)
        ends = (parts[i:] for i in range(len(parts)))
        return next(filter(None, map(self.whole.get, ends)), None) or self._ends.get(parts)


def _parts(path: str) -> tuple[str, ...]:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path))
    return tuple(part for part in parts if part not in ("", "."))
