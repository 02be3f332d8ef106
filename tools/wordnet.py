"""Derive the table of WordNet's nouns from `data.noun`, whose path is the only argument."""

import lzma
import sys
from pathlib import Path

from shiftbench.datamodules.wordnet import TABLE


def derive(nouns: str) -> str:
    """The table, from the text of `data.noun`, whose format is in the manual page wndb(5)."""
    rows = []
    for line in nouns.splitlines():
        if not line.startswith(" "):  # The licence is indented.
            offset, _, _, count, *rest = line.partition("|")[0].split()
            words, pointers = rest[: 2 * int(count, 16)], rest[2 * int(count, 16) + 1 :]
            kinds = zip(pointers[::4], pointers[1::4], strict=True)
            hypernyms = [f"n{target}" for kind, target in kinds if kind == "@"]
            rows.append(f"n{offset}\t{' '.join(hypernyms)}\t{' '.join(words[::2])}\n")
    return "".join(rows)


if __name__ == "__main__":
    TABLE.write_bytes(lzma.compress(derive(Path(sys.argv[1]).read_text("utf-8")).encode()))
