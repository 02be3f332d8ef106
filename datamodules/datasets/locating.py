"""From what the user calls a dataset to its folder."""

from dataclasses import dataclass
from pathlib import Path

from shiftbench.datamodules.datasets.catalogue import Card, cards
from shiftbench.datamodules.datasets.digits import digits_folder
from shiftbench.datamodules.errors import InputError


@dataclass(frozen=True)
class Place:
    folder: Path
    """For a benchmark that is missing, where it belongs."""
    card: Card | None
    """None for a folder that was given by its path."""

    @property
    def present(self) -> bool:
        return self.folder.is_dir() and any(self.folder.iterdir())


def locate(name: str, data: Path) -> Place:
    """A benchmark's name, a path, or a folder within the data folder."""
    for card in cards().values():
        if card.answers_to(name):
            place = _place(card, data)
            if place.present or not Path(name).is_dir():  # The user's own folder beats a download.
                return place
    for folder in (Path(name).expanduser(), data / name):
        if folder.is_dir():
            return Place(folder.resolve(), None)
    raise InputError(
        f"There is no dataset {name!r}. Give a folder, or one of: {', '.join(cards())}."
    )


def benchmarks_in(data: Path) -> list[Place]:
    places = [_place(card, data) for card in cards().values() if card.name != "digits"]
    return [place for place in places if place.present]


def _place(card: Card, data: Path) -> Place:
    if card.name == "digits":
        return Place(digits_folder(), card)
    others = [folder for folder in sorted(data.glob("*")) if card.answers_to(folder.name)]
    places = [Place(folder.resolve(), card) for folder in [data / card.name, *others]]
    return next((place for place in places if place.present), places[0])
