"""A domain's features or pixels, and how a batch is gathered from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from shiftbench.datamodules.images import Preprocessing
from shiftbench.datamodules.loading.sampling import Crop
from shiftbench.datamodules.loading.storage import InMemory, Storage
from shiftbench.datamodules.task import Ints


class Inputs(ABC):
    """Turns indices into network inputs without leaving the device, so a CUDA graph can hold it.

    Indices are [C, B] integers. Line 0 holds the rows, and the other lines their crop parameters.
    """

    def __init__(self, storage: Storage | NDArray[Any]) -> None:
        if not isinstance(storage, Storage):
            storage = InMemory(torch.from_numpy(storage))
        self.storage = storage

    def __len__(self) -> int:
        return self.storage.count

    @property
    def small(self) -> bool:
        """Whether a row is a feature vector or a thumbnail, and so quick to work on."""
        return math.prod(self.storage.shape) <= 8192

    @abstractmethod
    def indices(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        """Return the [..., C, B] indices of [..., B] rows, augmented if there is a generator."""

    @abstractmethod
    def gather(self, indices: Tensor) -> Tensor:
        """Return the B inputs that the indices describe. Their rows must have been fetched."""

    def move(self, device: torch.device) -> None:
        self.storage.move(device)

    def read(self, rows: Ints) -> Tensor:
        """Return the inputs of these rows, without augmentation."""
        self.storage.fetch(rows)
        return self.gather(torch.from_numpy(self.indices(rows)).to(self.storage.device))

    def encode(
        self,
        encode: Callable[[Tensor], Tensor],
        width: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        batches: slice = slice(None),
    ) -> Tensor:
        """Return the [N, width] features of all rows. Those outside these batches are zero."""
        on_gpu = device.type == "cuda"
        size = 128 if on_gpu or self.small else 8  # A CPU is fastest if a batch fits its cache.
        features = torch.zeros(len(self), width, device=device, dtype=dtype)
        for start in range(0, len(self), size)[batches]:
            stop = min(start + size, len(self))
            # A GPU tunes its kernels for each shape, so its last batch is padded.
            rows = np.arange(start, start + size if on_gpu else stop).clip(max=stop - 1)
            features[start:stop] = encode(self.read(rows).to(device, dtype))[: stop - start]
        return features


class Features(Inputs):
    """[N, D] feature vectors."""

    def indices(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        return rows[..., None, :]

    def gather(self, indices: Tensor) -> Tensor:
        values, places = self.storage.locate(indices[0])
        return values.index_select(0, places)


class Images(Inputs):
    """[N, size, size, 3] bytes.

    An image's indices are its row, its crop's top and left, and whether to flip. A crop that is
    to be resized also has its height and width.
    """

    def __init__(
        self, storage: Storage | NDArray[Any], preprocessing: Preprocessing, flip: bool = False
    ) -> None:
        super().__init__(storage)
        self.preprocessing = preprocessing
        self.flip = flip
        self.mean = 255 * torch.tensor(preprocessing.mean)
        self.std = 255 * torch.tensor(preprocessing.std)

    def indices(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        slack = self.preprocessing.size - self.preprocessing.crop
        if rng is None:
            moves = np.broadcast_to([slack // 2, slack // 2, 0], (*rows.shape, 3))
        elif crop == "resized" and slack:
            moves = self._boxes(rows.shape, rng)
        else:
            least, most = (slack // 2, slack // 2) if crop == "centre" else (0, slack)
            moves = rng.integers(
                [least, least, 0], [most + 1, most + 1, 1 + self.flip], (*rows.shape, 3)
            )
        return np.stack([rows, *np.moveaxis(moves, -1, 0)], axis=-2)

    def _boxes(self, shape: tuple[int, ...], rng: np.random.Generator) -> Ints:
        """Areas of 0.08 to 1 and ratios of 3/4 to 4/3, drawn again until they fit."""
        size, sides = self.preprocessing.size, np.full((*shape, 2), self.preprocessing.size + 1)
        while (outside := (sides > size).any(-1)).any():
            area, ratio = rng.uniform(
                [0.08, math.log(3 / 4)], [1, math.log(4 / 3)], (outside.sum(), 2)
            ).T
            sides[outside] = np.rint(size * np.sqrt(area * np.exp([-ratio, ratio]))).T
        flips = rng.integers(1 + self.flip, size=(*shape, 1))
        return np.concatenate([rng.integers(size - sides + 1), flips, sides], -1)

    def gather(self, indices: Tensor) -> Tensor:
        """[B, 3, crop, crop], normalised and channels-last. Crop and flip are one gather."""
        values, places = self.storage.locate(indices[0])
        _, top, left, flip, *sides = indices[:, :, None, None]
        span = torch.arange(self.preprocessing.crop, device=indices.device)
        down, across = span[:, None], torch.where(flip == 1, span.flip(0), span)
        if sides:
            pixels = self._resample(
                values.index_select(0, places), (top, left), (down, across), sides
            )
        else:
            pixels = values[places[:, None, None], top + down, left + across].float()
        return pixels.sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)

    def _resample(self, images: Tensor, *axes: Sequence[Tensor]) -> Tensor:
        """Bilinear, without antialiasing: a box shrinks by an eighth at the most."""
        y, x = (
            2 * (start + (place + 0.5) * side / self.preprocessing.crop) / self.preprocessing.size
            - 1
            for start, place, side in zip(*axes, strict=True)
        )
        grid = torch.stack(torch.broadcast_tensors(x, y), -1)
        boxes = F.grid_sample(
            images.permute(0, 3, 1, 2).float(), grid, padding_mode="border", align_corners=False
        )
        return boxes.permute(0, 2, 3, 1).contiguous()

    def move(self, device: torch.device) -> None:
        super().move(device)
        self.mean, self.std = self.mean.to(device), self.std.to(device)
