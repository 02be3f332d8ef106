"""Name the code that a run executes, whatever its comments, docstrings and layout."""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from importlib.util import resolve_name
from typing import TypedDict

from shiftbench.datamodules.files import cached_json
from shiftbench.datamodules.hashing import fingerprint

RUNNER = "shiftbench.benchmark.run.run"


class Parsed(TypedDict):
    digest: str
    imports: dict[str, str]
    """Each dotted name that a file imports, and the name that the file binds it to."""


class Suite:
    """One state of shiftbench's own source, as `read_sources` gives it."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self.files: dict[str, Parsed] = cached_json(
            "code",
            [sys.version, *sources, *sources.values()],
            lambda: {path: parse(source, _package(path)) for path, source in sources.items()},
        )

    def fingerprint(self, imports: Iterable[str]) -> str:
        """Return a name for these dotted names' files, and all that those import from the suite.

        So an edit to one method leaves the results of the others valid.
        """
        reached: set[str] = set()
        names = set(imports)
        waiting = list(names)
        while waiting:
            for path, imported in self._resolve(waiting.pop()):
                reached.add(path)
                waiting += set(imported) - names
                names.update(imported)
        paths = sorted(path for path in reached if path.endswith(".py"))
        return fingerprint(*(self.files[path]["digest"] for path in paths))

    def _resolve(self, name: str) -> Iterator[tuple[str, list[str]]]:
        """Yield each file on the way to a dotted name, with the names that it brings in."""
        top, *parts = name.removesuffix(".*").split(".")
        if top != "shiftbench":
            return
        for depth in range(len(parts) + 1):
            folder = "".join(f"{part}/" for part in parts[:depth])
            for path in (f"{folder[:-1]}.py", f"{folder}__init__.py"):
                if path in self.files:
                    yield path, list(self.files[path]["imports"])
            # A package with a stub imports each of its names only when that is used.
            if (stub := f"{folder}__init__.pyi") in self.files:
                wanted, exports = parts[depth : depth + 1], self.files[stub]["imports"]
                if wanted and f"{folder}{wanted[0]}/__init__.py" in self.files:
                    continue
                yield stub, [full for full, bound in exports.items() if wanted in ([], [bound])]


@lru_cache(maxsize=256)
def parse(source: bytes, package: str = "") -> Parsed:
    """Return a digest of a file's code, and its imports. Relative ones need its `package`."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {"digest": fingerprint(source), "imports": {}}
    imports: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            imports |= {f"{module}.{alias.name}": alias.name for alias in node.names}
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _does_nothing(statement)]
    return {"digest": fingerprint(ast.unparse(tree)), "imports": imports}


def _does_nothing(statement: ast.stmt) -> bool:
    """Return whether a statement is a docstring, or the `pass` that stands where there is none."""
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _package(path: str) -> str:
    return ".".join(["shiftbench", *path.split("/")[:-1]])
