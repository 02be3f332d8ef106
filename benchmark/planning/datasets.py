"""Which datasets a sweep covers, and how each is fed to the methods."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmark.options import Options
from benchmark.planning.feeds import ExtractedFeatures, Feed, GivenFeatures, pixel_feed
from datamodules.datasets.dataset import Dataset
from datamodules.datasets.digests import file_digests
from datamodules.datasets.feature_file import FeatureFile
from datamodules.datasets.folders import tree_of
from datamodules.datasets.locating import Place, benchmarks_in, locate
from datamodules.datasets.survey import Survey
from datamodules.errors import InputError
from datamodules.files import data_folder
from methods.parts.backbones import BackboneSpec

Say = Callable[[str], None]


def open_datasets(options: Options, say: Say) -> Iterator[tuple[Dataset, Feed]]:
    data = data_folder(options.data)
    places = list({p.folder: p for p in (locate(name, data) for name in options.dataset)}.values())
    if options.features:
        yield _from_features(options.features, places, options, say)
        return
    if options.data and not places and not data.is_dir():
        raise InputError(f"--data {data} is not a folder.")
    for place in places or benchmarks_in(data) or _digits(data, say):
        yield _from_images(place, options, say)


def _digits(data: Path, say: Say) -> list[Place]:
    say(
        f"No dataset is in {data}, so this runs the built-in digits. "
        "To get Office-31: shiftbench data get office31"
    )
    return [locate("digits", data)]


def _from_images(place: Place, options: Options, say: Say) -> tuple[Dataset, Feed]:
    if place.card and not place.present:
        if not place.card.fetch:
            raise InputError(
                f"There is no {place.folder}, and it is too large to fetch unasked. Point --data "
                f"at the folder that holds it, or run: shiftbench data get {place.card.name}"
            )
        from datamodules.datasets.download import get

        get(place, [], say)
    survey = _noticed(Survey.of_folder(place.folder, place.card), say)
    spec = BackboneSpec.find(options.backbone or survey.card.backbone, options.weights)
    dataset = survey.dataset(partial(file_digests, place.folder))
    if options.track == "finetune":
        return dataset, pixel_feed(dataset, spec)
    return dataset, ExtractedFeatures(spec, spec.width, place.folder, spec.view(False))


def _from_features(
    path: Path, places: list[Place], options: Options, say: Say
) -> tuple[Dataset, Feed]:
    if options.track == "finetune":
        raise InputError("--features replaces the backbone: drop --track finetune.")
    if len(places) > 1:
        raise InputError("--features describes one dataset. Name only that one with --dataset.")
    file = FeatureFile.read(path.resolve())
    if options.backbone not in (None, file.backbone):
        raise InputError(
            f"{path} is from {file.backbone}, not {options.backbone}. Drop --backbone."
        )
    spec = BackboneSpec(file.backbone, None, "given features")
    if options.weights:  # They are for the ImageNet head that open-domain methods read.
        spec = BackboneSpec.find(file.backbone, options.weights)
    card = places[0].card if places else None
    if places and (card is None or not card.classes):  # Its labels may be in lists.
        survey = Survey.of_folder(places[0].folder, card)
    else:
        survey = Survey.of_tree(tree_of(file.rows), file.file, card)
    dataset = _noticed(survey, say).dataset(file.digests)
    return dataset, GivenFeatures(spec, file.features.shape[1], file.file)


def _noticed(survey: Survey, say: Say) -> Survey:
    if survey.lists:
        say(f"{survey.card.name} is read from its lists: {', '.join(survey.lists)}.")
    if (faults := survey.miscounts()) and not survey.missing():
        say(
            f"{survey.origin} is not the official {survey.card.name}: {'; '.join(faults)}. "
            "Its results go on boards of their own, marked incomplete."
        )
    return survey
