"""Open a dataset with a backbone or a file of features, and make its tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from shiftbench.datamodules.data_spec import DataSpec
from shiftbench.datamodules.datasets.dataset import Dataset
from shiftbench.datamodules.datasets.digests import file_digests
from shiftbench.datamodules.datasets.feature_file import FeatureFile
from shiftbench.datamodules.datasets.folders import tree_of
from shiftbench.datamodules.datasets.locating import Place
from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import GIVEN_FEATURES, BackboneSpec
from shiftbench.datamodules.features.cache import Store
from shiftbench.datamodules.features.sources import (
    ExtractedFeatures,
    GivenFeatures,
    InputSource,
    Pixels,
)
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.names import Names
from shiftbench.datamodules.settings import AnySetting
from shiftbench.datamodules.splits import Split, WeakSplit
from shiftbench.datamodules.task import Pair, Track

Say = Callable[[str], None]
"""Shows the user one line."""


@dataclass(frozen=True)
class OpenedDataset:
    """A dataset, and the source of its inputs."""

    dataset: Dataset
    source: InputSource

    @classmethod
    def from_images(
        cls, place: Place, track: Track, backbone: Callable[[str], BackboneSpec], say: Say
    ) -> Self:
        """Scan a folder, after downloading it if it is a small benchmark that is missing.

        `backbone` takes the tag of the dataset's default backbone, and returns the one to use.
        """
        if place.card and not place.present:
            if not place.card.fetch:
                raise InputError(
                    f"There is no {place.folder}, and it is too large to fetch unasked. Point "
                    "--data at the folder that holds it, or run: "
                    f"shiftbench data get {place.card.name}"
                )
            from shiftbench.datamodules.datasets.download import get

            get(place, [], say)
        survey = Survey.of_folder(place.folder, place.card)
        _describe(survey, say)
        spec = backbone(survey.card.backbone)
        dataset = survey.dataset(partial(file_digests, place.folder))
        if track == "finetune":
            return cls(dataset, Pixels.of(spec, dataset))
        return cls(dataset, ExtractedFeatures.of(spec, place.folder))

    @classmethod
    def from_features(
        cls,
        path: Path,
        place: Place | None,
        track: Track,
        backbone: object,
        weights: Path | None,
        say: Say,
    ) -> Self:
        """Read a file of features. `place` says which dataset it is, if the user has named one."""
        if track == "finetune":
            raise InputError("--features replaces the backbone: drop --track finetune.")
        file = FeatureFile.read(path.resolve())
        if backbone not in (None, file.backbone):
            raise InputError(f"{path} is from {file.backbone}, not {backbone}. Drop --backbone.")
        spec = BackboneSpec(file.backbone, None, GIVEN_FEATURES)
        if weights:  # They are for the ImageNet head that open-domain methods read.
            spec = BackboneSpec.find(file.backbone, weights)
        card = place.card if place else None
        if place and (card is None or not card.classes):  # Its labels may be in lists.
            survey = Survey.of_folder(place.folder, card)
        else:
            survey = Survey.of_tree(tree_of(file.rows), file.file, card)
        _describe(survey, say)
        source = GivenFeatures(spec, file.features.shape[1], file.file)
        return cls(survey.dataset(file.digests), source)

    @cached_property
    def stores(self) -> dict[str, Store]:
        return {name: self.source.store(domain) for name, domain in self.dataset.domains.items()}

    def fingerprint(self, split: Split | WeakSplit) -> str:
        """Return a name for the images and their labels, the split, and the backbone's input."""
        weights = self.source.backbone.weights
        return fingerprint(self.dataset.fingerprint(), repr(split), weights, self.source.key)

    def find_pair(self, setting: AnySetting, pair: Pair) -> Pair | None:
        """Return a pair as the dataset spells it and the setting orders it, if there is one."""
        source, target = map(Names(self.dataset.domains).find, pair)
        if not source or not target or source == target:
            return None
        in_order = (source, target) in setting.all_pairs(self.dataset.card)
        return (source, target) if in_order else (target, source)

    def data_spec(
        self, setting: AnySetting, split: Split | WeakSplit, pair: Pair, seed: int
    ) -> DataSpec:
        """Return the spec of one task. Raises `Inapplicable` if the pair lacks a needed class."""
        card = self.dataset.card
        task, key = setting.make_task(self.dataset, split, *pair, seed)
        stores = {name: self.stores[name] for name in pair}
        scale = setting.frozen_scale_on(card)
        return DataSpec(task, key, self.source, stores, seed, card.name, scale)


def _describe(survey: Survey, say: Say) -> None:
    if survey.lists:
        say(f"{survey.card.name} is read from its lists: {', '.join(survey.lists)}.")
    if (faults := survey.miscounts()) and not survey.missing():
        say(
            f"{survey.origin} is not the official {survey.card.name}: {'; '.join(faults)}. "
            "Its results go on boards of their own, marked incomplete."
        )
