"""Import a user's method apart from all others, and note every file that it really reads."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import ClassVar, Self

from shiftbench.benchmark.plan.libraries import is_installed, take_users_modules
from shiftbench.benchmark.plan.read_files import ReadFiles, are_unchanged, code_digest
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.hashing import fingerprint


class UserCode:
    """A user's file, with its own copy of each module of the user's that it imports.

    So two methods may have helpers of one name, and a helper that was edited is imported anew,
    whatever this process has imported for other purposes.
    """

    _loaded: ClassVar[dict[Path, "UserCode"]] = {}

    def __init__(self, file: Path, planned: Mapping[str, bytes]) -> None:
        self.file = file
        self.sources: dict[str, bytes] = {}
        """The Python files that importing it executed, by their paths."""
        self._planned = planned
        self._modules: dict[str, ModuleType] = {}
        self._added_to_path: list[str] = []
        self._read = ReadFiles(file.parent)
        self._is_importing = True
        with self.activated():
            self.module = self._import()
        self._is_importing = False

    @classmethod
    def load(cls, file: Path, planned: Mapping[str, bytes] | None = None) -> "UserCode":
        """Import a file, unless this process has done so and nothing that it read has changed.

        Args:
            file: The absolute path of the method's file.
            planned: The `sources` when the run was planned, which stand in for the files.
        """
        known = cls._loaded.get(file)
        if known is None or not known._is_current(planned or {}):
            cls._loaded[file] = cls(file, planned or {})
        return cls._loaded[file]

    @property
    def files(self) -> dict[str, str]:
        """A digest of each other file that it has imported, opened or looked for."""
        return self._read.digests

    @contextmanager
    def activated(self) -> Iterator[Self]:
        """Within the block, imports find this file's own modules, and what it reads is noted."""
        if ReadFiles.active is self._read:
            yield self
            return
        outer_path, outer_modules = sys.path[:], take_users_modules()
        sys.modules.update(self._modules)
        usual_path = self._import_path()
        sys.path[:] = [*self._added_to_path, *usual_path]
        sys.meta_path.insert(0, self)
        importlib.invalidate_caches()
        try:
            with self._read.watching():
                yield self
        finally:
            sys.meta_path.remove(self)
            self._added_to_path = [entry for entry in sys.path if entry not in usual_path]
            self._modules = take_users_modules()
            sys.modules.update(outer_modules)
            sys.path[:] = outer_path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as Python would, and have a user's own read through `read_source`."""
        finders = (finder for finder in sys.meta_path if not isinstance(finder, UserCode))
        specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None:  # The module may be optional, and be written later.
            for folder in path or [str(self.file.parent)]:
                place = Path(folder, name.rpartition(".")[2])
                self._read.note(f"{place}.py", "look")
                self._read.note(place / "__init__.py", "look")
        elif spec.origin and type(spec.loader) is SourceFileLoader:  # noqa: SIM102
            if not is_installed(spec.origin):
                spec.loader = _Loader(name, spec.origin, self)
        return spec

    def read_source(self, path: str) -> bytes:
        """Return the source that is to be executed for a file, and note it."""
        self._read.python_files.add(path)
        source = self._planned[path] if path in self._planned else Path(path).read_bytes()
        if self._is_importing and (path in self._planned or not self._planned):
            self.sources[path] = source
        else:
            self._read.add(path, code_digest(source))
        return source

    def _import_path(self) -> list[str]:
        """Return the libraries, then its own folder, the calling script's and the working one."""
        chosen = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        first = [entry for entry in sys.path if entry and (entry in chosen or is_installed(entry))]
        others = [entry for entry in sys.path if entry not in first]
        return [*first, str(self.file.parent), *others, str(Path.cwd())]

    def _import(self) -> ModuleType:
        name = f"user_method_{fingerprint(str(self.file))}"
        loader = _Loader(name, str(self.file), self)
        spec = spec_from_file_location(name, self.file, loader=loader)
        assert spec is not None
        module = sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {f.lineno}" for f in frames if f.filename == str(self.file)]
            where = f"{self.file}{''.join(lines[-1:])}"
            raise InputError(f"{where}: {type(error).__name__}: {error}") from error
        return module

    def _is_current(self, planned: Mapping[str, bytes]) -> bool:
        with suppress(OSError):
            sources = planned or {path: Path(path).read_bytes() for path in self.sources}
            return sources == self.sources and are_unchanged(self.files, self.file.parent)
        return False


class _Loader(SourceFileLoader):
    """It uses no bytecode, which Python would trust after a quick edit of the same length."""

    def __init__(self, name: str, path: str, code: UserCode) -> None:
        super().__init__(name, os.path.abspath(path))  # noqa: PTH100
        self.code = code

    def get_code(self, fullname: str | None) -> CodeType:
        return self.source_to_code(self.code.read_source(self.path), self.path)
