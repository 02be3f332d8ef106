"""Expand the values that `--set` gives a method into its variants."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from shiftbench.benchmark.plan.methods import FoundMethod
from shiftbench.benchmark.plan.read_files import file_digest
from shiftbench.benchmark.results.records import variant_name
from shiftbench.datamodules.errors import InputError


@dataclass(frozen=True)
class Variant:
    """A method with a value for each of its options."""

    method: FoundMethod
    changed: dict[str, Any]
    """The options that differ from the defaults."""
    values: dict[str, Any]
    """Every field of the recipe and of the config."""

    @property
    def name(self) -> str:
        return variant_name({k: getattr(value, "name", value) for k, value in self.changed.items()})


def variants(
    method: FoundMethod, defaults: Mapping[str, Any], assignments: Mapping[str, Sequence[Any]]
) -> Iterator[Variant]:
    """Yield a variant for each combination of the values that are assigned to this method."""
    grid = {}
    for key, values in sorted(assignments.items()):
        owner, _, option = key.rpartition(".")
        if owner != method.name:
            continue
        if option == "steps" and not method.spec.is_solver:
            raise InputError(f"--set {key}: each budget has its own board, so use --steps.")
        given = [None if str(value).lower() == "none" else value for value in values]
        try:
            grid[option] = list(dict.fromkeys(method.spec.validate(option, v) for v in given))
        except InputError as error:
            raise InputError(f"--set: {error}") from None
    for values in product(*grid.values()):
        changed = {k: value for k, value in zip(grid, values, strict=True) if value != defaults[k]}
        yield Variant(method, changed, {**defaults, **changed})


def check_assignments(assignments: Mapping[str, Sequence[Any]], methods: set[str]) -> None:
    for key, values in assignments.items():
        if key.rpartition(".")[0] not in methods or not values:
            raise InputError(
                f"--set {key}: write method.option=value, for a method of this sweep "
                f"({', '.join(sorted(methods))})."
            )


def recorded_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return options as a record has them. A file stands for its content, so an edit counts."""
    files = {
        name: f"{value.name} {file_digest(value)}" if value.is_file() else value.name
        for name, value in values.items()
        if isinstance(value, Path)
    }
    return to_jsonable_python({**values, **files})
