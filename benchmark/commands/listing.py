"""`shiftbench list`: show the datasets, their splits and the methods."""

from collections.abc import Sequence
from pathlib import Path

from shiftbench.benchmark.report.terminal import console, print_table
from shiftbench.datamodules.datasets import webvision
from shiftbench.datamodules.datasets.catalogue import Card, cards
from shiftbench.datamodules.datasets.locating import locate
from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.files import data_folder
from shiftbench.datamodules.splits import Split, WeakSplit
from shiftbench.methods.index import built_in


def show_list(name: str | None, data: Path | None) -> None:
    """The splits of one dataset, or everything that there is to choose from."""
    if name is not None:
        place = locate(name, data_folder(data))
        _show_splits([place.card or Survey.of_folder(place.folder).card])
        return
    _show_splits(list(cards().values()))

    rows = [
        [name, ", ".join(method.designed_for), method.summary]
        for name, method in built_in().items()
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
