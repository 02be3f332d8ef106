"""Note the files that a user's code reads or looks for, and tell whether they have changed."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

from shiftbench.benchmark.plan.fingerprint import Suite, parse
from shiftbench.benchmark.plan.libraries import is_users_file
from shiftbench.benchmark.results.records import CHANGED
from shiftbench.datamodules.hashing import checksum, fingerprint
from shiftbench.sources import read_sources

MISSING = "missing"
"""The digest of a file that a run looked for and did not find."""

Access: TypeAlias = Literal["look", "read", "write"]

UNAUDITED: dict[str, Access] = {
    "os.stat": "look",  # `Path.exists` and its like call it.
    "torch.save": "write",
    "safetensors.safe_open": "read",
    "safetensors.numpy.load_file": "read",
    "safetensors.numpy.save_file": "write",
    "safetensors.torch.load_file": "read",
    "safetensors.torch.save_file": "write",
}
"""Functions that reach a file without an audit event, and so are wrapped while a user's code runs.
A file that other compiled code or another process opens is not seen."""


class ReadFiles:
    """The inputs of one user's method. A file that it writes is an output, and is left out.

    Args:
        folder: The folder of the method's file.
    """

    active: ClassVar["ReadFiles | None"] = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python_files: set[str] = set()
        """The user's code. An access counts only if one of these files asked for it."""
        self._digests: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._created: set[str] = set()
        self._outputs: set[str] = set()
        self._working_folder = Path.cwd()
        self._is_paused = False

    @property
    def digests(self) -> dict[str, str]:
        """The digest of each input, by its path from `folder` or, after `./`, as it was opened."""
        return dict(sorted((self._names[path], digest) for path, digest in self._digests.items()))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note each access to a file within the block."""
        _add_audit_hook()
        self._working_folder = Path.cwd()
        with ExitStack() as stack:
            for name, access in UNAUDITED.items():
                module_name, _, attribute = name.rpartition(".")
                module = importlib.import_module(module_name)
                function = getattr(module, attribute)
                setattr(module, attribute, _noting(function, access))
                stack.callback(setattr, module, attribute, function)
            stack.callback(setattr, ReadFiles, "active", ReadFiles.active)
            ReadFiles.active = self
            yield

    def note(self, file: str | bytes | os.PathLike[str], access: Access) -> None:
        """Note an access to a file, if the user's code is its cause."""
        if self._is_paused or not self._is_caused_by_user(directly=access == "look"):
            return
        self._is_paused = True  # The checks below reach files too.
        try:
            name = os.fsdecode(file)
            path = os.path.abspath(name)  # noqa: PTH100
            if path in self.python_files or path in self._outputs or not is_users_file(path):
                return
            if access == "write":
                self._note_write(path)
            elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
                self.add(name, file_digest(Path(path)))
        finally:
            self._is_paused = False

    def add(self, name: str, digest: str) -> None:
        """Note the digest that an input has now."""
        path = os.path.abspath(name)  # noqa: PTH100
        if Path(name).is_absolute() or Path.cwd() != self._working_folder:
            self._names.setdefault(path, os.path.relpath(path, self.folder))
        else:  # From another working folder, this name would be another file.
            self._names[path] = f"./{os.path.relpath(path)}"
        if self._digests.setdefault(path, digest) != digest:
            self._digests[path] = CHANGED

    def _note_write(self, path: str) -> None:
        """A file that is written once because it is missing, like default settings, may be read."""
        if self._digests.pop(path, None) == MISSING and path not in self._created:
            self._created.add(path)
        else:
            self._outputs.add(path)

    def _is_caused_by_user(self, directly: bool) -> bool:
        """With `directly`, only Python's own library may lie between the user's code and here."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename in self.python_files:
                return True
            module = frame.f_globals.get("__name__") or ""
            is_python = module.partition(".")[0] in sys.stdlib_module_names
            if directly and not is_python and module not in (__name__, f"{__package__}.user_code"):
                return False
        return False


def are_unchanged(files: Mapping[str, str], folder: Path) -> bool:
    """Return whether the files that `ReadFiles.digests` named for this folder are as they were."""
    return all(
        file_digest(Path(name) if name.startswith("./") else folder / name) == digest
        for name, digest in files.items()
    )


def file_digest(file: Path) -> str:
    """Return a name for a file's content, or for its code if it is Python."""
    try:
        if file.suffix == ".py":
            return code_digest(file.read_bytes())
        status = file.stat()
        if status.st_size < 2**20:
            return checksum(file)
        return _large_checksum(file.absolute(), status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError):
        return MISSING


def code_digest(source: bytes) -> str:
    """Return a name for a Python file's code, and for the code that it imports from shiftbench."""
    parsed = parse(source)
    ours = [name for name in parsed["imports"] if name.startswith("shiftbench")]
    if not ours:
        return parsed["digest"]
    return fingerprint(parsed["digest"], Suite(read_sources()).fingerprint(ours))


@lru_cache
def _large_checksum(file: Path, *stamp: int) -> str:
    return checksum(file)


def _noting(function: Callable[..., Any], access: Access) -> Callable[..., Any]:
    """Return the function, which now notes the first path among its arguments."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        paths = [value for value in (*args, *kwargs.values()) if isinstance(value, str | Path)]
        if ReadFiles.active and paths and kwargs.get("dir_fd") is None:
            ReadFiles.active.note(paths[0], access)
        return function(*args, **kwargs)

    return wrapper


@cache
def _add_audit_hook() -> None:
    """Add it once, as Python has no way to remove one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if ReadFiles.active is None:
            return
        if event == "open" and not isinstance(arguments[0], int):
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            ReadFiles.active.note(arguments[0], "write" if writes else "read")
        elif event == "os.rename":
            ReadFiles.active.note(arguments[0], "write")
            ReadFiles.active.note(arguments[1], "write")
        elif event == "os.remove" and arguments[1] == -1:  # Else it is within another folder.
            ReadFiles.active.note(arguments[0], "write")

    sys.addaudithook(hook)
