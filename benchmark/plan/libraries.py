"""Tell a user's own modules and files from those of Python, its libraries and shiftbench."""

import os
import site
import sys
import sysconfig
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from platformdirs import user_cache_path

from shiftbench.datamodules.files import cache_folder
from shiftbench.sources import ROOT

SYSTEM = ("/proc", "/sys", "/dev", "/etc")


def is_installed(path: str) -> bool:
    """Return whether a path is within Python's library, an installed package or shiftbench."""
    return _is_within(path, _library_folders(tuple(sys.path)))


def is_users_file(path: str) -> bool:
    """Return whether a file is one that a user may edit. Those of caches and the system are not."""
    caches = str(cache_folder()), str(user_cache_path())
    return not is_installed(path) and not _is_within(path, (*SYSTEM, *caches))


def take_users_modules() -> dict[str, ModuleType]:
    """Remove the user's own modules from `sys.modules`, and return them.

    A package with compiled parts stays, as those cannot be imported twice.
    """
    loaded = dict(sys.modules)
    own = {
        name
        for name, module in loaded.items()
        if "." not in name and name not in ("__main__", "shiftbench")
        if any(not is_installed(place) for place in _places(module))
    }
    modules = {name: module for name, module in loaded.items() if name.partition(".")[0] in own}
    for name, module in modules.items():
        if any(place.endswith(tuple(EXTENSION_SUFFIXES)) for place in _places(module)):
            own.discard(name.partition(".")[0])
    return {name: sys.modules.pop(name) for name in modules if name.partition(".")[0] in own}


def _places(module: object) -> list[str]:
    """Return a module's file, or a namespace package's folders. No lazy module is woken."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    if spec is None:
        return []
    return [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())


def _is_within(path: str, folders: tuple[str, ...]) -> bool:
    return f"{os.path.abspath(path)}/".startswith(tuple(f"{folder}/" for folder in folders))  # noqa: PTH100


@cache
def _library_folders(entries: tuple[str, ...]) -> tuple[str, ...]:
    """A folder that `pip install --target` has filled is one too, unless it is the working one."""
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    targets = [
        entry
        for entry in entries
        if Path(entry).is_absolute() and Path(entry) != Path.cwd()
        if any(Path(entry).glob("*.dist-info"))
    ]
    return *standard, *site.getsitepackages(), site.getusersitepackages(), *targets, str(ROOT)
