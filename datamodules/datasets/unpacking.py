"""Unpack an archive without letting it write anywhere else."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from shiftbench.datamodules.errors import InputError


def unpack(file: Path, folder: Path, nested: bool = False) -> None:
    """A zip or a tar, whatever its name. With `nested`, each tar in it becomes a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with file.open("rb") as content:
        start = content.read(512)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError(f"{file.name} is a web page, not the data")
    try:
        if file.suffix == ".txt":
            shutil.copyfile(file, folder / file.name)
        elif start.startswith(b"PK"):
            with zipfile.ZipFile(file) as zipped:
                _admit(file, folder, {m.filename: m.file_size for m in zipped.infolist()})
                zipped.extractall(folder)
        else:
            with tarfile.open(file) as tarred:
                _admit(file, folder, {member.name: member.size for member in tarred})
                tarred.extractall(folder, filter="data")
    except tarfile.FilterError as error:
        raise InputError(f"{file.name} is unsafe: {error}") from None
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{file.name} is cut off, or is no zip or tar ({cause})") from None
    for inner in sorted(folder.glob("*.tar")) if nested else ():
        unpack(inner, inner.with_suffix(""))
        inner.unlink()


def _admit(file: Path, folder: Path, sizes: dict[str, int]) -> None:
    for name in sizes:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{file.name} is unsafe: its member {name!r} points outside it")
    if (needed := sum(sizes.values())) > shutil.disk_usage(folder).free:
        raise InputError(
            f"{file.name} unpacks to {needed / 1e9:.1f} GB, more than the disk has free"
        )
