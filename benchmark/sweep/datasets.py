"""Which datasets a sweep covers, and how each is fed to the methods."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmark.options import Options
from benchmark.sweep.feeds import ExtractedFeatures, Feed, GivenFeatures, Pixels
from datamodules.catalogue import Card, cards
from datamodules.dataset import Dataset
from datamodules.digits import digits_folder
from datamodules.errors import InputError, choose
from datamodules.feature_file import FeatureFile
from datamodules.files import data_folder
from datamodules.folders import read_folder
from methods.parts.backbones import BackboneSpec


def open_datasets(options: Options, say: Callable[[str], None]) -> Iterator[tuple[Dataset, Feed]]:
    named = [choose("dataset", name.lower(), cards()) for name in options.dataset]
    if options.features:
        yield _from_features(options.features, named, options)
        return
    data = data_folder(options.data)
    if options.data and not data.is_dir():
        raise InputError(f"--data {data} is not a folder.")
    for card in named or _found(data, say):
        spec = BackboneSpec.find(options.backbone or card.backbone, options.weights)
        folder = _folder(card, data)
        feed = spec.tag, spec.weights, folder, spec, spec.view(options.track == "finetune")
        yield (
            read_folder(card, folder),
            Pixels(*feed, card.flip) if options.track == "finetune" else ExtractedFeatures(*feed),
        )


def _found(data: Path, say: Callable[[str], None]) -> list[Card]:
    found = [card for name, card in cards().items() if name != "digits" and (data / name).is_dir()]
    if not found:
        office = cards()["office31"]
        say(
            f"No dataset is in {data}, so this runs the built-in digits. "
            f"For Office-31, {office.how_to_get} into {data / office.name}."
        )
    return found or [cards()["digits"]]


def _folder(card: Card, data: Path) -> Path:
    if card.name == "digits":
        return digits_folder()
    if not (data / card.name).is_dir():
        raise InputError(
            f"There is no {data / card.name}. Point --data at the folder that holds it, "
            f"or {card.how_to_get} there."
        )
    return (data / card.name).resolve()


def _from_features(path: Path, named: list[Card], options: Options) -> tuple[Dataset, Feed]:
    if options.track == "finetune" or options.weights:
        raise InputError("--features replaces the backbone: drop --track finetune and --weights.")
    file = FeatureFile.read(path.resolve())
    if options.backbone not in (None, file.backbone):
        raise InputError(
            f"{path} is from {file.backbone}, not {options.backbone}. Drop --backbone."
        )
    matches = named or [card for card in cards().values() if file.describes(card)]
    if len(matches) != 1:
        raise InputError(
            f"Say with --dataset which one dataset {path} describes. "
            "Its paths must be relative to that dataset's folder, and so start with a domain."
        )
    return file.dataset(matches[0]), GivenFeatures(file.backbone, "given features", file.file)
