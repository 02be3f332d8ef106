"""The specs of the built-in methods, read without importing them or torch.

`make index` writes `index.json`, which names the source that it was made from. While the source
differs, as after an edit to a method, another process makes the index and the cache keeps it.
"""

import importlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from shiftbench.datamodules.files import cached_json
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.subprocesses import call_in_subprocess
from shiftbench.methods.catalogue.serialisation import from_json
from shiftbench.methods.catalogue.spec import MethodSpec
from shiftbench.sources import read_sources

FILE = Path(__file__).with_name("index.json")


def built_in() -> dict[str, MethodSpec]:
    """Return the spec of each built-in method by its name, as its source now is."""
    return _specs(source_fingerprint(read_sources()))


def source_fingerprint(sources: Mapping[str, bytes]) -> str:
    """Return a name for the files that decide the index, whatever their line endings."""
    folders = "methods/", "datamodules/loading/sampling.py"
    files = [path for path in sources if path.startswith(folders) and path.endswith(".py")]
    return fingerprint(*files, *(sources[path].replace(b"\r\n", b"\n") for path in files))


@lru_cache(maxsize=1)
def _specs(source: str) -> dict[str, MethodSpec]:
    index = json.loads(FILE.read_bytes())
    entries = index["methods"]
    if index["source"] != source:
        entries = cached_json(
            "methods",
            [source],
            lambda: call_in_subprocess("shiftbench.methods.registry", "index_entries"),
        )
    return {name: _spec(entry) for name, entry in entries.items()}


def _spec(entry: Mapping[str, Any]) -> MethodSpec:
    if "import" in entry:  # The method has an `obstacle` of its own, or an unusual option.
        module, class_name = entry["import"]
        return getattr(importlib.import_module(module), class_name).spec()
    return from_json(entry)
