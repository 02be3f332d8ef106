"""Read shiftbench's own source files, from which the fingerprint of a run's code is made."""

import os
from pathlib import Path

ROOT = Path(__file__).parent


def read_sources() -> dict[str, bytes]:
    """Return the present content of each Python file, by its path within the package."""
    sources = {}
    for package in ("datamodules", "methods", "benchmark"):
        for folder, _, names in os.walk(ROOT / package):
            prefix = Path(folder).relative_to(ROOT).as_posix()
            for name in names:
                if name.endswith((".py", ".pyi")) and not name.startswith("."):
                    sources[f"{prefix}/{name}"] = Path(folder, name).read_bytes()
    sources["__init__.pyi"] = (ROOT / "__init__.pyi").read_bytes()
    return dict(sorted(sources.items()))


AT_IMPORT = read_sources()
"""The source as it was when this process imported shiftbench, and so the code that it runs."""
