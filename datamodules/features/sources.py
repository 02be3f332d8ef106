"""Where a method's inputs come from: given features, extracted features or pixels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shiftbench.datamodules import limits
from shiftbench.datamodules.datasets.dataset import Dataset, Domain
from shiftbench.datamodules.datasets.feature_file import FeatureFile
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.cache import Store
from shiftbench.datamodules.images import Preprocessing, decode
from shiftbench.datamodules.protocol import PROTOCOL_VERSION
from shiftbench.datamodules.task import Ints, Track


@dataclass(frozen=True)
class InputSource(ABC):
    """How the rows of the cache are computed. It is small, so that it can be sent to a worker."""

    backbone: BackboneSpec
    width: int
    """The length of the features that a method gets."""
    origin: Path
    """The folder of images, or the file of features."""

    kind: ClassVar[str] = "features"
    track: ClassVar[Track] = "frozen"

    @property
    @abstractmethod
    def key(self) -> str:
        """All that decides a cached row, apart from the image. Records' fingerprints include it."""

    @property
    def row_bytes(self) -> int:
        """The disk that a cached row takes."""
        return 4 * self.width

    @abstractmethod
    def compute(self, paths: tuple[str, ...], threads: int = 1) -> NDArray[Any]:
        """Return the rows of one shard."""

    def store(self, domain: Domain) -> Store:
        return Store.of(domain, self.kind, f"{PROTOCOL_VERSION} {self.key}")

    def reader(self, store: Store, threads: int = 1) -> Callable[[Ints], NDArray[Any]]:
        """Return the function from some of a domain's images to their inputs."""
        return store.read


@dataclass(frozen=True)
class GivenFeatures(InputSource):
    @property
    def key(self) -> str:
        return "given"

    def compute(self, paths: tuple[str, ...], threads: int = 1) -> NDArray[np.float32]:
        return FeatureFile.read(self.origin).select(paths)


@dataclass(frozen=True)
class FromImages(InputSource):
    preprocessing: Preprocessing

    def pixels(self, paths: tuple[str, ...], threads: int = 1) -> NDArray[np.uint8]:
        return decode([self.origin / path for path in paths], self.preprocessing, threads)


@dataclass(frozen=True)
class ExtractedFeatures(FromImages):
    @classmethod
    def of(cls, backbone: BackboneSpec, folder: Path) -> "ExtractedFeatures":
        return cls(backbone, backbone.info.width, folder, backbone.preprocessing(finetune=False))

    @property
    def key(self) -> str:
        """Its wording is part of the protocol, as any other would make all records' data differ."""
        values = ", ".join(f"{name}={value!r}" for name, value in vars(self.preprocessing).items())
        return f"{self.backbone.tag} {self.backbone.weights} View({values})"

    def compute(self, paths: tuple[str, ...], threads: int = 1) -> NDArray[np.float32]:
        # These import torch, which planning must not.
        from shiftbench.datamodules.features.backbones import extract_features
        from shiftbench.datamodules.loading.inputs import Images

        images = Images(self.pixels(paths, threads), self.preprocessing)
        return extract_features(self.backbone, images).cpu().numpy()


@dataclass(frozen=True)
class Pixels(FromImages):
    flip: bool
    """Whether a mirrored image keeps its class."""

    kind = "pixels"
    track = "finetune"

    @staticmethod
    def of(backbone: BackboneSpec, dataset: Dataset) -> "Pixels":
        """Return the pixels of a dataset, which are cached unless they are too many."""
        preprocessing = backbone.preprocessing(finetune=True)
        size = 3 * preprocessing.size**2 * sum(map(len, dataset.domains.values()))
        source = Pixels if size <= limits.PIXEL_CACHE_BYTES else UncachedPixels
        width = backbone.info.width
        return source(backbone, width, dataset.origin, preprocessing, dataset.card.flip)

    @property
    def key(self) -> str:
        resizing = self.preprocessing
        return f"{resizing.size} {resizing.interpolation} {resizing.keep_aspect}"

    @property
    def row_bytes(self) -> int:
        return 3 * self.preprocessing.size**2

    def compute(self, paths: tuple[str, ...], threads: int = 1) -> NDArray[np.uint8]:
        return self.pixels(paths, threads)


@dataclass(frozen=True)
class UncachedPixels(Pixels):
    """Images are decoded at every use. The cache only notes which have been found sound."""

    kind = "checks"
    row_bytes = 0

    def compute(self, paths: tuple[str, ...], threads: int = 1) -> NDArray[np.uint8]:
        return self.pixels(paths, threads)[:, :0]

    def reader(self, store: Store, threads: int = 1) -> Callable[[Ints], NDArray[Any]]:
        return partial(self._decode, store, threads)

    def _decode(self, store: Store, threads: int, images: Ints) -> NDArray[np.uint8]:
        return self.pixels(tuple(store.paths[image] for image in images), threads)
