"""Get a benchmark: download or take its archives, unpack, verify, and only then move it in."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch
from filelock import FileLock
from requests import RequestException

from shiftbench.datamodules.datasets.catalogue import Archive, Card
from shiftbench.datamodules.datasets.locating import Place
from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.datasets.unpacking import unpack
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.files import cache_folder
from shiftbench.datamodules.hashing import fingerprint


def get(place: Place, archives: Sequence[Path], say: Callable[[str], None]) -> None:
    """Try the user's archives, or else each mirror in turn. A copy in place is left alone."""
    card, data = place.card, place.folder.parent
    assert card is not None
    if absent := [str(file) for file in archives if not file.is_file()]:
        raise InputError(f"There is no file {absent[0]}.")
    created = [folder for folder in (data, *data.parents) if not folder.exists()]
    faults = []
    try:
        with FileLock(cache_folder() / "locks" / fingerprint(str(place.folder))):
            if place.present:
                return
            data.mkdir(parents=True, exist_ok=True)
            for mirror in [_with_local(card, archives)] if archives else card.mirrors:
                with TemporaryDirectory(prefix=f".{card.name}-", dir=data) as scratch:
                    try:
                        _assemble(card, mirror, archives, Path(scratch), say).rename(place.folder)
                        return
                    except InputError as error:
                        faults.append(str(error).rstrip("."))
    finally:
        for folder in created:
            with suppress(OSError):  # It is not empty if all went well.
                folder.rmdir()
    flags = " ".join(f"--archive {archive.name}" for archive in card.mirrors[0])
    raise InputError(
        "\n  ".join([f"Cannot get {card.name}:", *faults])
        + f"\nDownload it from {card.page} and run: shiftbench data get {card.name} {flags}"
        + f"\nOr unpack it yourself into {place.folder}."
    )


def _with_local(card: Card, files: Sequence[Path]) -> list[Archive]:
    """Files with official names stand in for those downloads. Others are taken as the whole set."""
    official = {archive.name: archive for archive in card.mirrors[0]}
    if all(file.name in official for file in files):
        return list(official.values())
    return [official.get(file.name, Archive(file.name)) for file in files]


def _assemble(
    card: Card,
    mirror: Sequence[Archive],
    local: Sequence[Path],
    scratch: Path,
    say: Callable[[str], None],
) -> Path:
    given = {file.name: file for file in local}
    if manual := [a.name for a in mirror if not a.url and a.name not in given]:
        raise InputError(f"{manual[0]} is given out by registration only")
    folder = scratch / card.name
    for archive in mirror:
        file = given.get(archive.name) or _download(archive, scratch, say)
        if archive.md5 and pooch.file_hash(str(file), "md5") != archive.md5:
            raise InputError(f"{archive.name} is not the official file: its MD5 differs")
        say(f"Unpacking {archive.name}")
        unpack(file, folder / archive.into, archive.nested)
        if archive.name not in given:
            file.unlink()
    survey = Survey.of_folder(folder, card)
    if faults := survey.missing() or survey.miscounts():
        raise InputError(f"{', '.join(a.name for a in mirror)}: {'; '.join(faults)}")
    return folder


def _download(archive: Archive, folder: Path, say: Callable[[str], None]) -> Path:
    say(f"Downloading {archive.url}")
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**20, timeout=30)
    try:
        return Path(pooch.retrieve(archive.url, None, archive.name, folder, downloader=downloader))
    except RequestException as error:
        status = error.response.status_code if error.response is not None else type(error).__name__
        raise InputError(f"{archive.url} failed ({status})") from None
