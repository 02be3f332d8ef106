"""Write a `MethodSpec` as JSON data, and read it back. An option's type becomes its JSON Schema."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Union

from pydantic import Field, FilePath, PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from shiftbench.methods.catalogue.recipe import Recipe
from shiftbench.methods.catalogue.requirements import MemoryUse, Requirements
from shiftbench.methods.catalogue.spec import MethodSpec

TYPES = {"number": float, "integer": int, "boolean": bool, "string": str, "null": None}
FORMATS = {"file-path": FilePath, "path": Path}
BOUNDS = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}


def to_json(spec: MethodSpec) -> dict[str, Any] | None:
    """Return the spec as JSON data, or None if that would lose some of it."""
    try:
        schemas = _schemas(spec.config_types)
        plain = replace(spec, config_types=schemas, own_obstacle=None)
        data = to_jsonable_python(asdict(plain))
        del data["own_obstacle"]
        read = from_json(data)
    except (KeyError, ValueError, PydanticUserError):
        return None
    same_values = replace(read, config_types=spec.config_types) == spec
    return data if same_values and _schemas(read.config_types) == schemas else None


def from_json(data: Mapping[str, Any]) -> MethodSpec:
    parsed = {
        "designed_for": tuple(data["designed_for"]),
        "requirements": Requirements(**data["requirements"]),
        "memory_use": data["memory_use"] and MemoryUse(**data["memory_use"]),
        "config_types": {
            name: _annotation(schema) for name, schema in data["config_types"].items()
        },
        "recipes": {track: Recipe(**fields) for track, fields in data["recipes"].items()},
    }
    return MethodSpec(**{**data, **parsed})


def _schemas(types: Mapping[str, Any]) -> dict[str, Any]:
    return {name: TypeAdapter(annotation).json_schema() for name, annotation in types.items()}


def _annotation(schema: Mapping[str, Any]) -> Any:
    if "anyOf" in schema:
        return Union[tuple(map(_annotation, schema["anyOf"]))]  # noqa: UP007
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    if "format" in schema:
        return FORMATS[schema["format"]]
    bounds = {BOUNDS[name]: value for name, value in schema.items() if name in BOUNDS}
    return Annotated[TYPES[schema["type"]], Field(**bounds)] if bounds else TYPES[schema["type"]]
