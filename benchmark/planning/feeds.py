"""How a dataset's images reach a method: as given features, extracted features or pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmark.results.records import PROTOCOL_VERSION
from benchmark.sweep.hardware import local_device
from datamodules.cache import Store
from datamodules.datasets.dataset import Dataset, Domain
from datamodules.datasets.feature_file import FeatureFile
from datamodules.images import View, decode
from datamodules.inputs import Features, Images, Inputs
from datamodules.rows import Rows
from datamodules.task import Ints
from methods.parts.backbones import BackboneSpec, imagenet_head, load_backbone
from methods.parts.encoders import Encoder

PIXEL_CACHE_BYTES = 64 * 2**30
"""The most disk that one dataset's pixels may take. VisDA's need 38 GiB."""


@dataclass(frozen=True)
class Feed(ABC):
    """It is small, so that it can be sent to a worker. Its rows are in the cache."""

    spec: BackboneSpec
    width: int
    """Of the features that a method gets."""
    origin: Path
    """The folder of images, or the file of features."""

    kind = "features"

    @property
    @abstractmethod
    def recipe(self) -> str:
        """All that decides a cached row, apart from the image."""

    @property
    def row_bytes(self) -> int:
        """The disk that a cached row takes."""
        return 4 * self.width

    @abstractmethod
    def compute(self, paths: tuple[str, ...]) -> NDArray[Any]:
        """The rows of one shard."""

    def store(self, domain: Domain) -> Store:
        return Store.of(domain, self.kind, f"{PROTOCOL_VERSION} {self.recipe}")

    def inputs(self, store: Store, images: Ints) -> Inputs:
        return Features(Rows.of(store.read, images))

    def encoder(self) -> Encoder:
        return Encoder(self.width, partial(imagenet_head, self.spec))


@dataclass(frozen=True)
class GivenFeatures(Feed):
    @property
    def recipe(self) -> str:
        return "given"

    def compute(self, paths: tuple[str, ...]) -> NDArray[np.float32]:
        return FeatureFile.read(self.origin).select(paths)


@dataclass(frozen=True)
class FromImages(Feed):
    view: View

    def pixels(self, paths: tuple[str, ...]) -> NDArray[np.uint8]:
        return decode([self.origin / path for path in paths], self.view, torch.get_num_threads())


@dataclass(frozen=True)
class ExtractedFeatures(FromImages):
    @property
    def recipe(self) -> str:
        return f"{self.spec.tag} {self.spec.weights} {self.view}"

    def compute(self, paths: tuple[str, ...]) -> NDArray[np.float32]:
        images = Images(torch.from_numpy(self.pixels(paths)), self.view)
        images.move(local_device())
        return load_backbone(self.spec).to(local_device()).extract(images).cpu().numpy()


@dataclass(frozen=True)
class Pixels(FromImages):
    flip: bool

    kind = "pixels"

    @property
    def recipe(self) -> str:
        return f"{self.view.size} {self.view.interpolation} {self.view.keep_aspect}"

    @property
    def row_bytes(self) -> int:
        return 3 * self.view.size**2

    def compute(self, paths: tuple[str, ...]) -> NDArray[np.uint8]:
        return self.pixels(paths)

    def inputs(self, store: Store, images: Ints) -> Inputs:
        return Images(Rows.of(store.read, images), self.view, self.flip)

    def encoder(self) -> Encoder:
        return load_backbone(self.spec)


@dataclass(frozen=True)
class UncachedPixels(Pixels):
    """Images are decoded at every use. The cache only notes which have been found sound."""

    kind = "checks"
    row_bytes = 0

    def compute(self, paths: tuple[str, ...]) -> NDArray[np.uint8]:
        return self.pixels(paths)[:, :0]

    def inputs(self, store: Store, images: Ints) -> Inputs:
        def read(wanted: Ints) -> NDArray[np.uint8]:
            return self.pixels(tuple(store.paths[image] for image in wanted))

        return Images(Rows.of(read, images), self.view, self.flip)


def pixel_feed(dataset: Dataset, spec: BackboneSpec) -> Pixels:
    view = spec.view(finetune=True)
    size = 3 * view.size**2 * sum(map(len, dataset.domains.values()))
    feed = Pixels if size <= PIXEL_CACHE_BYTES else UncachedPixels
    return feed(spec, spec.width, dataset.origin, view, dataset.card.flip)
