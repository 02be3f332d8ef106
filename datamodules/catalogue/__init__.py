"""The facts about each dataset, read from the TOML file of its name in this folder."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from datamodules.splits import Split


@dataclass(frozen=True)
class Card:
    """What a complete copy of a dataset holds, and how it is used."""

    name: str
    classes: tuple[str, ...]
    domains: Mapping[str, int]
    """The number of images in each domain."""
    splits: Mapping[str, Mapping[str, Split]]
    """By setting and then by name. A setting's first split is its default."""
    how_to_get: str = ""
    backbone: str = "resnet50.tv_in1k"
    flip: bool = True
    """Whether a mirrored image keeps its class."""


@cache
def cards() -> dict[str, Card]:
    """Every dataset that the suite knows, by name."""
    files = sorted(Path(__file__).parent.glob("*.toml"))
    return {file.stem: _card(file.stem, tomllib.loads(file.read_text("utf-8"))) for file in files}


def _card(name: str, facts: dict[str, Any]) -> Card:
    groups: dict[str, list[str]] = facts.pop("groups")

    def members(names: list[str]) -> tuple[str, ...]:
        return tuple(sorted(member for group in names for member in groups[group]))

    splits = {
        setting: {
            origin: Split(origin, **{part: members(names) for part, names in parts.items()})
            for origin, parts in named.items()
        }
        for setting, named in facts.pop("splits").items()
    }
    return Card(name, classes=members(list(groups)), splits=splits, **facts)
