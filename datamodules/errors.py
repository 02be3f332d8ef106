"""The error that a user can fix."""

import importlib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad arguments or data. The message names the cause and the fix."""


def choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    """The choice called `name`, or an error that lists the choices."""
    if name not in choices:
        raise InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


def extra(module: str, name: str) -> Any:
    """A library that only one of shiftbench's extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(f"This needs the {name} extra. Run: pip install {module}") from None


def some(names: Collection[str], most: int = 8) -> str:
    """The first few names, for a message."""
    shown = ", ".join(sorted(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


class Inapplicable(InputError):
    """A dataset has no such setting or split. A sweep skips it, if it has anything else to do."""
