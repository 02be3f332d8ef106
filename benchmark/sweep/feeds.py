"""How a dataset's images reach a method: as given features, extracted features or pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmark.results.records import PROTOCOL_VERSION
from benchmark.sweep.hardware import local_device
from datamodules.cache import Store
from datamodules.dataset import Domain
from datamodules.feature_file import FeatureFile
from datamodules.images import View, decode
from datamodules.inputs import Features, Images, Inputs
from methods.parts.backbones import BackboneSpec, load_backbone
from methods.parts.encoders import Encoder


@dataclass(frozen=True)
class Feed(ABC):
    """It is small, so that it can be sent to a worker. Its rows are in the cache."""

    backbone: str
    weights: str

    kind = "features"

    @property
    @abstractmethod
    def recipe(self) -> str:
        """All that decides a cached row, apart from the image."""

    @abstractmethod
    def compute(self, paths: tuple[str, ...]) -> NDArray[Any]:
        """The rows of one shard."""

    def store(self, domain: Domain) -> Store:
        return Store.of(domain, self.kind, f"{PROTOCOL_VERSION} {self.recipe}")

    def inputs(self, rows: NDArray[Any]) -> Inputs:
        return Features(torch.from_numpy(rows))

    def encoder(self, inputs: Inputs) -> Encoder:
        return Encoder(inputs.values.shape[1])


@dataclass(frozen=True)
class GivenFeatures(Feed):
    file: Path

    @property
    def recipe(self) -> str:
        return "given"

    def compute(self, paths: tuple[str, ...]) -> NDArray[np.float32]:
        return FeatureFile.read(self.file).select(paths)


@dataclass(frozen=True)
class FromImages(Feed):
    folder: Path
    spec: BackboneSpec
    view: View

    def pixels(self, paths: tuple[str, ...]) -> NDArray[np.uint8]:
        return decode([self.folder / path for path in paths], self.view, torch.get_num_threads())


@dataclass(frozen=True)
class ExtractedFeatures(FromImages):
    @property
    def recipe(self) -> str:
        return f"{self.backbone} {self.weights} {self.view}"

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

    def compute(self, paths: tuple[str, ...]) -> NDArray[np.uint8]:
        return self.pixels(paths)

    def inputs(self, rows: NDArray[Any]) -> Inputs:
        return Images(torch.from_numpy(rows), self.view, self.flip)

    def encoder(self, inputs: Inputs) -> Encoder:
        return load_backbone(self.spec)
