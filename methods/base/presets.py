"""Make a named variant of a method that differs only in its defaults."""

from collections.abc import Mapping
from dataclasses import field, make_dataclass
from typing import Any

from shiftbench.datamodules.errors import choose
from shiftbench.methods.catalogue.spec import field_types


def make_preset(parent: Any, name: str, doc: str, module: str, given: Mapping[str, Any]) -> type:
    """Return a subclass with these defaults, which belongs to the module that asked for it."""
    defaults = dict(given)
    designed_for = defaults.pop("designed_for", parent.designed_for)
    types = field_types(parent.Config)
    fields = [
        (option, choose(f"option of {parent.name} called", option, types), field(default=value))
        for option, value in defaults.items()
    ]
    class_name = name.title().replace("-", "")
    config = make_dataclass("Config", fields, bases=(parent.Config,), frozen=True)
    config.__module__, config.__qualname__ = module, f"{class_name}.Config"
    members = {"name": name, "designed_for": designed_for, "Config": config}
    return type(class_name, (parent,), members | {"__doc__": doc, "__module__": module})
