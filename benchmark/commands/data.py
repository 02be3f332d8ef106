"""`shiftbench data`: get and check datasets."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.progress import track

from shiftbench.benchmark.report.terminal import console, print_table
from shiftbench.datamodules.datasets import download
from shiftbench.datamodules.datasets.audit import audit
from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.datasets.locating import locate
from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.errors import InputError, some
from shiftbench.datamodules.files import data_folder
from shiftbench.datamodules.images import BrokenImages


def get(name: str, archives: Sequence[Path], data: Path | None) -> None:
    place = locate(name, data_folder(data))
    if place.card is None:
        raise InputError(f"{name} is a folder. Name one of: {', '.join(cards())}.")
    download.get(place, archives, console(stderr=True).print)
    survey = Survey.of_folder(place.folder, place.card)
    if faults := survey.missing() or survey.miscounts():
        raise InputError(
            f"{place.folder} is there already, but {'; '.join(faults)}. Move it away and try again."
        )
    console().print(f"{place.card.name} is ready in {place.folder}.")


def check(name: str, data: Path | None) -> None:
    place = locate(name, data_folder(data))
    if not place.present:
        raise InputError(f"{place.folder} is missing or empty. Run: shiftbench data get {name}")
    survey, out = Survey.of_folder(place.folder, place.card), console()
    card = survey.card
    out.print(f"{card.name} in {place.folder}")
    official = card.name in cards()
    rows = [
        [
            domain,
            str(len(survey.listing[domain].keys() - survey.foreign())),
            f"{survey.images(domain):,}",
            f"{len(card.classes) - len(facts.lacks)} / {facts.images:,}" if official else "–",
        ]
        for domain, facts in card.domains.items()
    ]
    print_table(out, ["Domain", "Classes", "Images", "Official"], rows)

    errors = console(stderr=True)
    bar = partial(track, description="Reading", console=errors, disable=not errors.is_terminal)
    found = audit(survey, bar)
    if survey.foreign():
        out.print(f"Left out, as they are none of its classes: {some(survey.foreign())}")
    out.print(f"Byte-identical duplicates: {sum(len(group) - 1 for group in found.duplicates)}")
    for group in found.duplicates:
        note = " (in different classes)" * (group in found.contradictions)
        out.print(f"  {' = '.join(group)}{note}")
    faults = [*survey.missing(), *survey.miscounts()]
    if found.unreadable:
        faults.append(str(BrokenImages(found.unreadable)))
    if faults:
        raise InputError("\n".join([f"{place.folder} has faults.", *faults]))
    out.print(
        "Every image can be read" + (", and the counts are the official ones." if official else ".")
    )
