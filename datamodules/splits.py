"""Which classes each domain has, and which labels a task grants."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from shiftbench.datamodules.errors import InputError


@dataclass(frozen=True)
class Split:
    """A named division of classes. Classes in none of its parts are left out of both domains."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    name: str
    shared: tuple[str, ...]
    source_private: tuple[str, ...] = ()
    target_private: tuple[str, ...] = ()
    source_unknown: tuple[str, ...] = ()
    """Classes whose source images are all given the one label `UNKNOWN`."""
    target_labels: NonNegativeInt = 0
    """How many target images of each shared class are labelled, and so not scored."""
    source_images: Mapping[str, PositiveInt] = field(default_factory=dict)
    """By domain, how many images of each class it keeps as a source. By default, all."""

    PARTS = ("shared", "source_private", "target_private", "source_unknown")

    @property
    def in_source(self) -> tuple[str, ...]:
        return self.shared + self.source_private + self.source_unknown

    @property
    def in_target(self) -> tuple[str, ...]:
        return self.shared + self.target_private

    @property
    def counts(self) -> str:
        """Shared / source-private / target-private, as papers write it."""
        counts = f"{len(self.shared)}/{len(self.source_private)}/{len(self.target_private)}"
        unknown = len(self.source_unknown)
        return f"{counts} and {unknown} unknown in the source" if unknown else counts


@dataclass(frozen=True)
class WeakSplit:
    """Counts of classes and of labels. The seed decides which classes and images they are."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    name: str
    in_both: NonNegativeInt
    """Known classes that both domains label."""
    in_each: NonNegativeInt
    """Known classes that one domain labels, for each domain. Both have images of them."""
    unknown: PositiveInt
    """Unknown classes for each domain. The two share none."""
    labels: PositiveInt = 3
    """Labelled images of each class that a domain labels."""
    unknown_labels: NonNegativeInt = 9
    """Images that each domain labels `UNKNOWN`."""

    @property
    def counts(self) -> str:
        return f"{self.in_both}/{self.in_each}/{self.unknown}"


S = TypeVar("S", Split, WeakSplit)


def read_split(file: Path, kind: type[S]) -> S:
    """A TOML file with the fields of `kind`. The split is named for the file."""
    try:
        fields = tomllib.loads(file.read_text("utf-8-sig"))
        return TypeAdapter(kind).validate_python(fields | {"name": f"file-{file.stem}"})
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors()]
        raise InputError(f"{file} is not a split. {'; '.join(faults[:4])}.") from None
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}.") from None
