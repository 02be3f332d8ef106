"""Hold a domain's pixels or features: all in memory, or streamed batch by batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from shiftbench.datamodules import limits
from shiftbench.datamodules.task import Ints

Reader = Callable[[Ints], NDArray[Any]]
"""Returns the pixels or the features of some of a domain's images."""


class Storage(ABC):
    """One row of pixels or features for each image that a task has of a domain."""

    device = torch.device("cpu")

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self.count = count
        self.shape = shape
        """The shape of one row."""

    @staticmethod
    def of(read: Reader, images: Ints) -> "Storage":
        """Return the storage for these images, which is in memory unless they are too large."""
        if read(images[:1]).nbytes * len(images) <= limits.IN_MEMORY_BYTES:
            return InMemory(torch.from_numpy(read(images)))
        return Streamed(read, images)

    def move(self, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def fetch(self, rows: Ints) -> None:
        """Make a batch's rows ready. This is the part that no CUDA graph can hold."""

    @abstractmethod
    def locate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return a tensor on the device, and the places in it of the rows that were fetched."""


class InMemory(Storage):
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


class Streamed(Storage):
    """The host reads a batch into pinned memory while the GPU is still busy with the last one."""

    def __init__(self, read: Reader, images: Ints) -> None:
        super().__init__(len(images), read(images[:1]).shape[1:])
        self.read = read
        self.images = images
        self.buffers: dict[int, Tensor] = {}
        """There is one for each batch size, as a captured step holds its address."""

    def move(self, device: torch.device) -> None:
        if device != self.device:
            self.buffers = {}
        super().move(device)

    def fetch(self, rows: Ints) -> None:
        batch = torch.from_numpy(self.read(self.images[rows]))
        if len(rows) not in self.buffers:
            with torch.inference_mode(False):  # Training may write to it later.
                self.buffers[len(rows)] = torch.empty_like(batch, device=self.device)
        pinned = batch.pin_memory() if self.device.type == "cuda" else batch
        self.buffers[len(rows)].copy_(pinned, non_blocking=True)

    def locate(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.buffers[len(rows)], torch.arange(len(rows), device=rows.device)
