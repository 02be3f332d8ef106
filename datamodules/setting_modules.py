"""One LightningDataModule for each setting."""

from functools import cached_property
from pathlib import Path
from typing import ClassVar, get_args

from pytorch_lightning.utilities import rank_zero_info
from torch import nn

from shiftbench.datamodules import settings
from shiftbench.datamodules.data_spec import DataSpec
from shiftbench.datamodules.datasets.feature_file import FeatureFile
from shiftbench.datamodules.datasets.locating import locate
from shiftbench.datamodules.errors import InputError, choose
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.backbones import ModuleSpec
from shiftbench.datamodules.files import data_folder, user_path
from shiftbench.datamodules.loading.transformed import Transform
from shiftbench.datamodules.opening import OpenedDataset
from shiftbench.datamodules.task import Pair, Track
from shiftbench.datamodules.task_module import TaskDataModule


class SettingDataModule(TaskDataModule):
    """A setting on one pair of a dataset's domains. Nothing is read until it is needed.

    Args:
        dataset: A benchmark's name or a folder. The default is the built-in `digits`.
        source: The source domain. By default, that of the first pair that fits `target`.
        target: The target domain.
        split: A split's name, counts such as "10/5/50", or a .toml file.
        track: "frozen" serves cached features, and "finetune" serves images.
        backbone: A full timm tag, or an `nn.Module` from images to [B, D] features.
        weights: A .safetensors file of the tag's weights, in place of a download.
        features: An .npz file of features, in place of extraction.
        data: The folder of datasets. The default is $SHIFTBENCH_DATA, or else ./data.
        seed: Decides the batches, whatever the split draws at random, and a method's weights.

    The other arguments are those of `TaskDataModule`.
    """

    _setting: ClassVar[settings.AnySetting]

    def __init__(
        self,
        dataset: str | Path | None = None,
        source: str | None = None,
        target: str | None = None,
        *,
        split: str | Path | None = None,
        track: Track = "frozen",
        backbone: str | nn.Module | None = None,
        weights: str | Path | None = None,
        features: str | Path | None = None,
        data: str | Path | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        num_workers: int = 0,
        transform: Transform | None = None,
        test_transform: Transform | None = None,
        resident: bool = False,
    ) -> None:
        super().__init__(
            None,
            batch_size=batch_size,
            num_workers=num_workers,
            transform=transform,
            test_transform=test_transform,
            resident=resident,
        )
        if not 0 <= seed < 2**32:
            raise InputError(f"A seed lies between 0 and 2³² − 1, and {seed} does not.")
        if isinstance(backbone, nn.Module) and (weights or features):
            raise InputError("A module has its own weights and features. Drop those arguments.")
        self._dataset = None if dataset is None else str(dataset)
        self._pair = source, target
        self._split = None if split is None else str(split)
        self._track: Track = choose("track", track, {name: name for name in get_args(Track)})
        self._backbone = backbone
        self._weights = user_path(weights)
        self._features = user_path(features)
        self._data = data_folder(user_path(data))
        self._seed = seed

    @cached_property
    def _spec(self) -> DataSpec:
        opened = self._open()
        split = self._setting.split(opened.dataset.card, self._split)
        return opened.data_spec(self._setting, split, self._find_pair(opened), self._seed)

    def setup(self, stage: str | None = None) -> None:
        super().setup(stage)
        FeatureFile.forget()

    def _open(self) -> OpenedDataset:
        if self._features is None:
            place = locate(self._dataset or "digits", self._data)
            return OpenedDataset.from_images(
                place, self._track, self._find_backbone, rank_zero_info
            )
        named = locate(self._dataset, self._data) if self._dataset else None
        return OpenedDataset.from_features(
            self._features, named, self._track, self._backbone, self._weights, rank_zero_info
        )

    def _find_backbone(self, default: str) -> BackboneSpec:
        if isinstance(self._backbone, nn.Module):
            return ModuleSpec.of(self._backbone, BackboneSpec.find(default).info)
        return BackboneSpec.find(self._backbone or default, self._weights)

    def _find_pair(self, opened: OpenedDataset) -> Pair:
        card, (source, target) = opened.dataset.card, self._pair
        for usual in [*self._setting.usual_pairs(card), *self._setting.all_pairs(card)]:
            for first, second in (usual, usual[::-1]):
                if pair := opened.find_pair(self._setting, (source or first, target or second)):
                    return pair
        raise InputError(
            f"{card.name} has no pair with the source {source!r} and the target {target!r}. "
            f"Choose two domains of: {', '.join(card.domains)}."
        )


class ClosedSet(SettingDataModule):
    """Both domains have the same classes."""

    _setting = settings.ClosedSetting


class PartialSet(SettingDataModule):
    """The target has only some of the source's classes."""

    _setting = settings.PartialSetting


class OpenSet(SettingDataModule):
    """The target has the source's classes, and others that are to be rejected as unknown.

    Example:
        >>> data = OpenSet("digits", source="handwritten", target="printed")
        >>> next(iter(data.train_dataloader())).source.shape
        torch.Size([32, 512])
    """

    _setting = settings.OpenSetting


class Universal(SettingDataModule):
    """Each domain has classes that the other lacks."""

    _setting = settings.UniversalSetting


class Weak(SettingDataModule):
    """Both domains have a few labels, and both are scored. A pair and its reverse are one task."""

    _setting = settings.WeakSetting


class OpenDomain(SettingDataModule):
    """The target's new classes are to be named. Their names and WordNet ids are given."""

    _setting = settings.OpenDomainSetting
