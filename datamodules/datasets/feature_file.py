"""Features that were extracted elsewhere, in an `.npz` file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from shiftbench.datamodules.datasets.dataset import Digests
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.hashing import digest

FORMAT = (
    "It must be an .npz with `features` (numbers, one row an image), `paths` (strings, one a row) "
    "and `backbone` (a string), and no object arrays."
)


@dataclass(frozen=True)
class FeatureFile:
    """One feature vector for each image. No image is read."""

    file: Path
    backbone: str
    features: NDArray[Any]
    rows: dict[str, int]
    """Each path's row in `features`."""

    @classmethod
    def read(cls, file: Path) -> "FeatureFile":
        """A sweep asks once for each shard, so the last file is kept while it is unchanged."""
        if not file.is_file():
            raise InputError(f"There is no file {file}. {FORMAT}")
        return cls._read(file, file.stat().st_mtime_ns, file.stat().st_size)

    @classmethod
    @lru_cache(maxsize=1)
    def _read(cls, file: Path, *stamp: int) -> "FeatureFile":
        try:
            with np.lib.npyio.NpzFile(file.open("rb"), own_fid=True, allow_pickle=False) as arrays:
                features = arrays["features"]
                paths = arrays["paths"].astype(str)
                backbone = arrays["backbone"].astype(str).item()
        except (OSError, ValueError, KeyError, BadZipFile) as error:
            raise InputError(f"Cannot read {file}: {error}. {FORMAT}") from error
        if (
            features.ndim != 2
            or features.dtype.kind not in "fiu"
            or paths.shape != features.shape[:1]
        ):
            raise InputError(
                f"{file} has {features.dtype} features of shape {features.shape} "
                f"and paths of shape {paths.shape}. {FORMAT}"
            )
        names = [path.replace("\\", "/").removeprefix("./") for path in paths.tolist()]
        rows = {name: row for row, name in enumerate(names)}
        if repeated := {name for row, name in enumerate(names) if rows[name] != row}:
            raise InputError(f"{file} has several rows for {some(repeated)}. Keep one for each.")
        if broken := paths[~np.isfinite(features).all(axis=1)].tolist():
            raise InputError(f"{file} has NaN or infinity for {some(broken)}. Extract them again.")
        return cls(file, backbone, features, rows)

    @classmethod
    def forget(cls) -> None:
        """Free the memory of the file that was kept."""
        cls._read.cache_clear()

    def digests(self, paths: Sequence[str]) -> Digests:
        if lacking := [path for path in paths if path not in self.rows]:
            raise InputError(
                f"{self.file} has no features for {some(lacking, 3)}. "
                "Its paths must be relative to the dataset's folder."
            )
        return np.array([digest(self.features[self.rows[p]].tobytes()) for p in paths], np.uint64)

    def select(self, paths: tuple[str, ...]) -> NDArray[np.float32]:
        return self.features[[self.rows[path] for path in paths]].astype(np.float32)
