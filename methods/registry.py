"""Find the classes of the built-in methods."""

import importlib
import inspect
import pkgutil
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from shiftbench.methods.base import Method
from shiftbench.methods.catalogue.serialisation import to_json


@cache
def registered() -> dict[str, type[Method]]:
    """Return the methods that are defined anywhere in this package, by name."""
    files = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    modules = [importlib.import_module(file.name) for file in files]
    classes = [method for module in modules for method in defined_in(module).values()]
    methods = {method.name: method for method in classes if not inspect.isabstract(method)}
    return dict(sorted(methods.items()))


def defined_in(module: ModuleType) -> dict[str, type[Method]]:
    """Return the methods that a module defines, by the names of their classes."""
    return {
        name: value
        for name, value in sorted(vars(module).items())
        if isinstance(value, type) and Method in value.__mro__
        if value.__module__ == module.__name__
    }


def index_entries() -> dict[str, Any]:
    """Return each method's spec as JSON data, or the place of its class if JSON cannot hold it."""
    return {
        name: to_json(method.spec()) or {"import": [method.__module__, method.__name__]}
        for name, method in registered().items()
    }
