"""Resolve a method's options, and give them the plain form that a checkpoint can hold."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from shiftbench.methods.catalogue.spec import MethodSpec


def resolve(
    spec: MethodSpec, defaults: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return every option's value. A default is not validated, even if it is given back."""
    values = dict(defaults)
    for name, value in given.items():
        if name == "steps" and value is None and not spec.is_solver:
            continue
        if name not in defaults or _plain(value) != _plain(defaults[name]):
            values[name] = spec.validate(name, value)
    return values


def of_options(
    method: type, spec: MethodSpec, values: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keywords that give a method's constructor these values again."""
    options = {name: _plain(value) for name, value in values.items()}
    if not spec.is_solver and given.get("steps") is None:
        options["steps"] = None  # The stages then keep the lengths that the method gives them.
    constructors = (vars(base)["__init__"] for base in method.__mro__ if "__init__" in vars(base))
    arguments = {name for each in constructors for name in inspect.signature(each).parameters}
    if clashing := {name: options.pop(name) for name in sorted(arguments & options.keys())}:
        options["options"] = clashing
    return options


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, fallback=repr)
