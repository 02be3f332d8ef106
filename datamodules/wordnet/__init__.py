"""WordNet 3.0's nouns: the hypernyms and the lemmas of each.

The table beside this file is under WORDNET_LICENSE. To derive it again from Debian's wordnet-base:

    python -m tools.wordnet /usr/share/wordnet/data.noun
"""

import lzma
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
