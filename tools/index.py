"""Write the index of the built-in methods, and the stub that exports their classes."""

import json
from pathlib import Path

from shiftbench.methods import base, index
from shiftbench.methods.registry import index_entries, registered
from shiftbench.sources import read_sources


def files() -> dict[Path, str]:
    """Return the content that each of the two files should have."""
    entries = [
        f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in index_entries().items()
    ]
    source = index.source_fingerprint(read_sources())
    listing = f'{{"source": "{source}", "methods": {{\n' + ",\n".join(entries) + "\n}}\n"

    exports = [("base", name) for name in base.__all__]
    for method in registered().values():
        exports.append((method.__module__.removeprefix("shiftbench.methods."), method.__name__))
    lines = [f"from .{module} import {name} as {name}\n" for module, name in sorted(exports)]
    stub = "".join(["# `make index` writes this file.\n# ruff: noqa: I001\n", *lines])
    return {index.FILE: listing, index.FILE.with_name("__init__.pyi"): stub}


if __name__ == "__main__":
    for file, content in files().items():
        file.write_text(content, "utf-8")
