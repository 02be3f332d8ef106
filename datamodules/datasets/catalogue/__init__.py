"""The facts about each dataset, read from the TOML file of its name in this folder."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from shiftbench.datamodules.names import spelling
from shiftbench.datamodules.splits import Split, WeakSplit

INCOMPLETE = "-incomplete"
"""Ends the name of a copy whose image counts are not the official ones."""


@dataclass(frozen=True)
class DomainCard:
    images: int
    also_images: int | None = None
    """Another count that a complete copy may have."""
    folders: tuple[str, ...] = ()
    """What archives call the domain's folder, apart from its name."""
    lacks: tuple[str, ...] = ()
    """The dataset's classes of which it has no images."""


@dataclass(frozen=True)
class Archive:
    name: str
    url: str | None = None
    """None if it is given out by registration only."""
    md5: str | None = None
    into: str = "."
    """The folder, within the dataset's, to unpack it in."""
    nested: bool = False
    """Whether it holds one tar for each class."""


@dataclass(frozen=True)
class Card:
    """What a complete copy of a dataset holds, and how it is used."""

    name: str
    classes: tuple[str, ...]
    domains: Mapping[str, DomainCard]
    splits: Mapping[str, Mapping[str, Split | WeakSplit]]
    """By setting and then by name. A setting's first split is its default."""
    wnids: Mapping[str, str] = field(default_factory=dict)
    """Each class's WordNet 3.0 id."""
    graph: Path | None = None
    """A class graph of its own, in place of WordNet's."""
    pairs: tuple[tuple[str, str], ...] = ()
    """The pairs that papers use, if not all."""
    headlines: Mapping[str, str] = field(default_factory=dict)
    """By setting, a metric that papers use in place of the setting's own."""
    frozen_scale: int = 1
    """UniOOD trains twice as long on VisDA."""
    backbone: str = "resnet50.tv_in1k"
    flip: bool = True
    """Whether a mirrored image keeps its class."""
    aliases: tuple[str, ...] = ()
    page: str = ""
    """Where a person can get it."""
    mirrors: tuple[tuple[Archive, ...], ...] = ()
    """Each is a whole set of archives. The first is the official one."""
    fetch: bool = False
    """Whether it is small enough for a sweep to download unasked."""

    def answers_to(self, name: str) -> bool:
        return spelling(name) in map(spelling, (self.name, *self.aliases))


@cache
def cards() -> dict[str, Card]:
    """Every dataset that the suite knows, by name."""
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return {file.stem: _card(file.stem, tomllib.loads(file.read_text("utf-8"))) for file in files}


def _card(name: str, facts: dict[str, Any]) -> Card:
    """The file names groups of classes, where the card has the classes themselves."""
    groups: dict[str, list[str] | dict[str, str]] = facts.pop("groups", {})

    def members(names: list[str]) -> tuple[str, ...]:
        return tuple(sorted({member for group in names for member in groups[group]}))

    def expand(fields: dict[str, Any]) -> dict[str, Any]:
        return {k: members(v) if k in (*Split.PARTS, "lacks") else v for k, v in fields.items()}

    splits = {
        setting: {
            origin: (WeakSplit if setting == "weak" else Split)(origin, **expand(fields))
            for origin, fields in named.items()
        }
        for setting, named in facts.pop("splits", {}).items()
    }
    return Card(
        name,
        classes=members(list(groups)),
        domains={d: DomainCard(**expand(fields)) for d, fields in facts.pop("domains").items()},
        splits=splits,
        wnids={c: ids[c] for ids in groups.values() if isinstance(ids, dict) for c in ids},
        graph=Path(__file__).with_name(facts.pop("graph")) if "graph" in facts else None,
        pairs=tuple(map(tuple, facts.pop("pairs", ()))),
        mirrors=tuple(tuple(Archive(**a) for a in mirror) for mirror in facts.pop("mirrors", ())),
        **facts,
    )
