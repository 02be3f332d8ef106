"""WordNet 3.0's nouns: the hypernyms and the lemmas of each.

The table beside this file is under WORDNET_LICENSE. To derive it again from Debian's wordnet-base:

    python -m methods.graphs.wordnet /usr/share/wordnet/data.noun
"""

import lzma
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TABLE = Path(__file__).with_name("wordnet.tsv.xz")


@dataclass(frozen=True, slots=True)
class Synset:
    hypernyms: list[str]
    lemmas: list[str]


@cache
def synsets() -> dict[str, Synset]:
    rows = (line.split("\t") for line in lzma.decompress(TABLE.read_bytes()).decode().splitlines())
    return {wnid: Synset(hypernyms.split(), lemmas.split()) for wnid, hypernyms, lemmas in rows}


def closure(wnids: Iterable[str]) -> set[str]:
    """The synsets and all their hypernyms."""
    found, new = set[str](), set(wnids)
    while new:
        found |= new
        new = parents(new) - found
    return found


def parents(wnids: Iterable[str]) -> set[str]:
    return {parent for wnid in wnids for parent in synsets()[wnid].hypernyms}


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
