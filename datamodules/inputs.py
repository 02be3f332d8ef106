"""A domain's features or pixels, and how a batch is cut from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.images import View
from datamodules.rows import Resident, Rows
from datamodules.sampling import Crop
from datamodules.task import Ints


class Inputs(ABC):
    """Turns picks into network inputs without leaving the device, so a CUDA graph can hold it.

    Picks are [C, B] integers. Line 0 holds the rows, and the other lines how each is augmented.
    """

    def __init__(self, rows: Rows | Tensor) -> None:
        self.rows = Resident(rows) if isinstance(rows, Tensor) else rows

    def __len__(self) -> int:
        return self.rows.count

    @property
    def small(self) -> bool:
        """Whether a row is a feature vector or a thumbnail, and so quick to work on."""
        return math.prod(self.rows.shape) <= 8192

    @property
    def on_gpu(self) -> bool:
        return self.rows.device.type == "cuda"

    @property
    def steps_per_chunk(self) -> int:
        """Enough training steps to dwarf Lightning's cost per batch, and few enough to watch."""
        return 250 if self.small else 50 if self.on_gpu else 1

    @abstractmethod
    def picks(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        """[..., B] rows to [..., C, B] picks, augmented at random if there is a generator."""

    @abstractmethod
    def cut(self, picks: Tensor) -> Tensor:
        """The B inputs that `picks` describe, whose rows must have been fetched."""

    def move(self, device: torch.device) -> None:
        self.rows.move(device)

    def in_order(self, size: int, batches: slice = slice(None)) -> Iterator[Tensor]:
        """Every row, not augmented. A GPU tunes its kernels by shape, so it gets a padded end."""
        end = -(-len(self) // size) * size if self.on_gpu else len(self)
        every = np.split(np.arange(end).clip(max=len(self) - 1), range(size, end, size))
        for rows in every[batches]:
            self.rows.fetch(rows)
            yield self.cut(torch.from_numpy(self.picks(rows)).to(self.rows.device))


class Features(Inputs):
    """[N, D] feature vectors."""

    def picks(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        return rows[..., None, :]

    def cut(self, picks: Tensor) -> Tensor:
        values, places = self.rows.locate(picks[0])
        return values.index_select(0, places)


class Images(Inputs):
    """[N, size, size, 3] bytes. A pick is a row, the crop's top and left, and whether to flip.

    A crop that is to be resized also has its height and width.
    """

    def __init__(self, rows: Rows | Tensor, view: View, flip: bool = False) -> None:
        super().__init__(rows)
        self.view = view
        self.flip = flip
        self.mean = 255 * torch.tensor(view.mean)
        self.std = 255 * torch.tensor(view.std)

    def picks(
        self, rows: Ints, rng: np.random.Generator | None = None, crop: Crop = "fixed"
    ) -> Ints:
        slack = self.view.size - self.view.crop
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
        size, sides = self.view.size, np.full((*shape, 2), self.view.size + 1)
        while (outside := (sides > size).any(-1)).any():
            area, ratio = rng.uniform(
                [0.08, math.log(3 / 4)], [1, math.log(4 / 3)], (outside.sum(), 2)
            ).T
            sides[outside] = np.rint(size * np.sqrt(area * np.exp([-ratio, ratio]))).T
        flips = rng.integers(1 + self.flip, size=(*shape, 1))
        return np.concatenate([rng.integers(size - sides + 1), flips, sides], -1)

    def cut(self, picks: Tensor) -> Tensor:
        """[B, 3, crop, crop], normalised and channels-last. Crop and flip are one gather."""
        values, places = self.rows.locate(picks[0])
        _, top, left, flip, *sides = picks[:, :, None, None]
        span = torch.arange(self.view.crop, device=picks.device)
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
            2 * (start + (place + 0.5) * side / self.view.crop) / self.view.size - 1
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
