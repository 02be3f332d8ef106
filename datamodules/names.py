"""Match the spellings that people and archives give to one name."""

import re
import unicodedata
from collections.abc import Iterable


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
