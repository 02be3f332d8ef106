"""Find a method by its name, or by `file.py:Class`."""

import importlib
import importlib.util
import inspect
import pkgutil
import sys
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Self

from datamodules.errors import InputError, choose
from datamodules.hashing import fingerprint
from methods.core.method import Method


@cache
def registered() -> dict[str, type[Method]]:
    """The methods that are defined anywhere in the `methods` package, by name."""
    files = pkgutil.walk_packages([str(Path(__file__).parents[1])], "methods.")
    modules = [importlib.import_module(file.name) for file in files]
    found = [method for module in modules for method in _defined_in(module).values()]
    return {method.name: method for method in found if not inspect.isabstract(method)}


@dataclass(frozen=True)
class Reference:
    """Names a method to a worker. It carries a user's source, which may be edited meanwhile."""

    name: str
    file: Path | None = None
    source: bytes = b""

    @classmethod
    def parse(cls, text: str) -> Self:
        file, colon, name = text.rpartition(":")
        if not colon:
            if name.endswith(".py"):
                raise InputError(f"Name the class too, as in {name}:MyMethod.")
            return cls(name.lower())
        path = Path(file).expanduser().resolve()
        if not path.is_file() or path.suffix != ".py":
            raise InputError(f"There is no Python file {file}.")
        return cls(name, path, path.read_bytes())

    def load(self) -> type[Method]:
        if self.file is None:
            return choose("method", self.name, registered())
        defined = _defined_in(_import(self.file, self.source))
        if not defined:
            raise InputError(f"{self.file} defines no subclass of GradientMethod or Solver.")
        method = choose(f"method in {self.file} called", self.name, defined)
        if inspect.isabstract(method):
            lacking = ", ".join(sorted(method.__abstractmethods__))
            raise InputError(f"{self.name} must define {lacking}.")
        if method.name in registered():
            raise InputError(f"{method.name!r} names a built-in method. Rename {self.name}.")
        return method


def _defined_in(module: ModuleType) -> dict[str, type[Method]]:
    return {
        name: value
        for name, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, Method) and value.__module__ == module.__name__
    }


@cache
def _import(file: Path, source: bytes) -> ModuleType:
    """Run a user's file. It can import its neighbours, but they never hide an installed package."""
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    spec = importlib.util.spec_from_file_location(f"user_method_{fingerprint(source)}", file)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, file, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise InputError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    return module
