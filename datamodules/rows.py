"""A domain's rows of pixels or features: all on the device, or streamed to it batch by batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datamodules.task import Ints

RESIDENT_BYTES = 4 * 2**30
"""The most that one domain may take up on the device."""

Reader = Callable[[Ints], NDArray[Any]]


class Rows(ABC):
    device = torch.device("cpu")

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.count = count
        self.shape = shape
        """Of one row."""

    @staticmethod
    def of(read: Reader, images: Ints) -> "Rows":
        """The rows that `read` gives for some of a domain's images."""
        first = read(images[:1])
        if first.nbytes * len(images) <= RESIDENT_BYTES:
            return Resident(torch.from_numpy(read(images)))
        return Streamed(lambda rows: read(images[rows]), len(images))

    def move(self, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def fetch(self, rows: Ints) -> None:
        """Make a batch's rows ready. This is the part that no CUDA graph can hold."""

    @abstractmethod
    def locate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A tensor on the device, and the places in it of the rows that were last fetched."""


class Resident(Rows):
    def __init__(self, values: Tensor) -> None:
        super().__init__(len(values), tuple(values.shape[1:]))
        self.values = values

    def move(self, device: torch.device) -> None:
        super().move(device)
        self.values = self.values.to(device)

    def fetch(self, rows: Ints) -> None:
        pass

    def locate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.values, rows


class Streamed(Rows):
    """The host reads a batch into pinned memory while the GPU is still busy with the last one."""

    def __init__(self, read: Reader, count: int) -> None:
        super().__init__(count, read(np.zeros(1, np.int64)).shape[1:])
        self.read = read
        self.windows: dict[int, Tensor] = {}
        """One for each batch size, as a captured step holds its address."""

    def fetch(self, rows: Ints) -> None:
        batch = torch.from_numpy(self.read(rows))
        if len(rows) not in self.windows:
            self.windows[len(rows)] = torch.empty_like(batch, device=self.device)
        pinned = batch.pin_memory() if self.device.type == "cuda" else batch
        self.windows[len(rows)].copy_(pinned, non_blocking=True)

    def locate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.windows[len(rows)], torch.arange(len(rows), device=rows.device)
