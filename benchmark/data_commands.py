"""What `shiftbench data` and `shiftbench list` print."""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rich.progress import track

from benchmark.terminal import console, print_table
from datamodules.datasets import download, webvision
from datamodules.datasets.audit import audit
from datamodules.datasets.catalogue import Card, cards
from datamodules.datasets.locating import locate
from datamodules.datasets.survey import Survey
from datamodules.errors import InputError, some
from datamodules.files import data_folder
from datamodules.images import BrokenImages
from datamodules.splits import Split, WeakSplit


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


def show_list(name: str | None, data: Path | None) -> None:
    """The splits of one dataset, or everything that there is to choose from."""
    if name is not None:
        place = locate(name, data_folder(data))
        _show_splits([place.card or Survey.of_folder(place.folder).card])
        return
    _show_splits(list(cards().values()))

    from methods.core.registry import registered

    rows = [
        [name, ", ".join(method.designed_for), (inspect.getdoc(method) or "").partition("\n")[0]]
        for name, method in registered().items()
    ]
    print_table(console(), ["Method", "Designed for", "Idea"], rows, text_columns=(0, 1, 2))


def _show_splits(datasets: Sequence[Card]) -> None:
    out = console()
    # I2WebV's classes are in its own files, but their numbers are known.
    numbered = tuple(map(str, range(5000)))
    for card in datasets:
        splits = card.splits or webvision.splits(numbered[:1000], numbered[1000:])
        rows = [
            [setting, name + " (default)" * (i == 0), split.counts, _grants(split)]
            for setting, named in splits.items()
            for i, (name, split) in enumerate(named.items())
        ]
        domains = ", ".join(f"{name} {facts.images:,}" for name, facts in card.domains.items())
        out.print(f"\n{card.name}: {domains}", style="bold")
        print_table(out, ["Setting", "Split", "Classes", "Grants"], rows, text_columns=(0, 1, 2, 3))
    out.print(
        "\nClasses are shared / source-private / target-private. In weak they are labelled in both "
        "domains / in each alone / unknown in each."
    )


def _grants(split: Split | WeakSplit) -> str:
    if isinstance(split, WeakSplit):
        return f"{split.labels} labels a class, {split.unknown_labels} unknown"
    counts = "/".join(map(str, split.source_images.values()))
    grants = [
        f"{split.target_labels} target labels a class" * bool(split.target_labels),
        f"only {counts} source images a class" * bool(counts),
    ]
    return "; ".join(filter(None, grants))
