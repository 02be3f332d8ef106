"""Find a method by its name or by `file.py:Class`, and name it to a worker."""

import importlib
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shiftbench.benchmark.plan.fingerprint import RUNNER, Suite, parse
from shiftbench.benchmark.plan.user_code import UserCode
from shiftbench.datamodules.errors import InputError, choose
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.methods.catalogue.spec import MethodSpec
from shiftbench.methods.index import built_in


@dataclass(frozen=True)
class MethodReference:
    """The place of a method's class. It carries a user's source, which may be edited meanwhile."""

    class_name: str
    module: str = ""
    file: Path | None = None
    sources: Mapping[str, bytes] = field(default_factory=dict, hash=False)

    @contextmanager
    def imported(self) -> Iterator[tuple[Any, UserCode | None]]:
        """Yield the class. A user's class comes with its code, which is active in the block."""
        if self.file is None:
            yield getattr(importlib.import_module(self.module), self.class_name), None
            return
        with UserCode.load(self.file, self.sources).activated() as code:
            yield getattr(code.module, self.class_name), code

    def fingerprint(self, suite: Suite) -> str:
        """Return a name for the runner, the method's file, and all that importing them executes."""
        if self.file is None:
            return suite.fingerprint([RUNNER, self.module])
        parsed = {path: parse(source) for path, source in self.sources.items()}
        imports = [name for file in parsed.values() for name in file["imports"]]
        own = parsed.pop(str(self.file))["digest"]
        helpers = [f"{os.path.relpath(p, self.file.parent)} {parsed[p]['digest']}" for p in parsed]
        return fingerprint(suite.fingerprint([RUNNER, *imports]), own, *sorted(helpers))


@dataclass(frozen=True)
class FoundMethod:
    """A method's spec, and the reference from which a worker gets its class."""

    reference: MethodReference
    spec: MethodSpec

    @property
    def name(self) -> str:
        return self.spec.name


def names_a_file(text: str) -> bool:
    return ":" in text


def find_method(text: str, methods: Mapping[str, MethodSpec] | None = None) -> FoundMethod:
    """Return a built-in method, of `methods` if they are at hand, or import a user's."""
    methods = methods or built_in()
    if not names_a_file(text):
        if text.endswith(".py"):
            raise InputError(f"Name the class too, as in {text}:MyMethod.")
        spec = choose("method", text.lower(), methods)
        return FoundMethod(MethodReference(spec.class_name, spec.module), spec)

    from shiftbench.methods.registry import defined_in  # This imports torch.

    written, _, class_name = text.rpartition(":")
    file = Path(written).expanduser().resolve()
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"There is no Python file {written}.")
    with UserCode.load(file).activated() as code:
        if not (defined := defined_in(code.module)):
            raise InputError(f"{file} defines no subclass of GradientMethod or Solver.")
        method = choose(f"method in {file} called", class_name, defined)
        if inspect.isabstract(method):
            lacking = ", ".join(sorted(method.__abstractmethods__))
            raise InputError(f"{class_name} must define {lacking}.")
        if method.name in methods:
            raise InputError(f"{method.name!r} names a built-in method. Rename {class_name}.")
        spec = method.spec()
    return FoundMethod(MethodReference(class_name, file=file, sources=code.sources), spec)
