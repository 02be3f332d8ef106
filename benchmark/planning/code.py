"""A fingerprint of the source that a run executes."""

import ast
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from datamodules.hashing import fingerprint
from methods import Method

ROOT = Path(__file__).parents[2]
PACKAGES = ("benchmark", "datamodules", "methods")


def code_fingerprint(method: type[Method]) -> str:
    """Covers the runner, the method's file and what they import from the suite or from beside it.

    So an edit to one method leaves the others' results valid, as does one to a comment.
    """
    home = Path(sys.modules[method.__module__].__file__ or "")
    neighbours = None if method.__module__.startswith("methods.") else home.parent
    trees: dict[Path, str] = {}
    waiting = [home, ROOT / "benchmark" / "running" / "run.py"]
    while waiting:
        file = waiting.pop()
        if file not in trees:
            trees[file], imports = _parse(file.read_bytes())
            for name in imports:
                waiting += _files(name, file, neighbours)
    return fingerprint(*sorted(trees.values()))


@lru_cache(maxsize=256)
def _parse(source: bytes) -> tuple[str, list[str]]:
    """A file's code without comments or layout, and the dotted names that it imports."""
    tree = ast.parse(source)
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            names += [package + alias.name for alias in node.names]
    return ast.unparse(tree), names


def _files(name: str, importer: Path, neighbours: Path | None) -> Iterator[Path]:
    parts = name.lstrip(".").split(".")
    level = len(name) - len(name.lstrip("."))
    base = importer.parents[level - 1] if level else ROOT if parts[0] in PACKAGES else neighbours
    if base is None:
        return
    for depth in range(1, len(parts) + 1):
        stem = base.joinpath(*parts[:depth])
        for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            # That one only exports the sweep, which plays no part within a run.
            if file.is_file() and file != ROOT / "benchmark" / "__init__.py":
                yield file
