"""A memory of the latest feature of every image in a domain."""

import torch
import torch.nn.functional as F
from torch import Tensor

from methods.parts.stateful import Stateful

GRAM_LIMIT = 8192
"""The most images for which all cosines are kept, in 256 MiB."""


class MemoryBank(Stateful):
    """One unit vector for each image, and zero until the image has been seen."""

    vectors: Tensor
    seen: Tensor
    gram: Tensor | None

    def __init__(self, images: int, width: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(images, width))
        self.register_buffer("seen", torch.zeros(images))
        self.register_buffer("gram", None, persistent=False)
        self.pending: tuple[Tensor, Tensor] | None = None

    def fix(self, features: Tensor) -> None:
        """Promise that the [N, D] features never change, so their cosines can be computed once."""
        if len(features) <= GRAM_LIMIT:
            self.vectors.copy_(F.normalize(features))
            self.gram = self.vectors @ self.vectors.T

    def cosines(self, rows: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """From a batch's [B, D] features to the bank, [B, N], and to each other, [B, B]."""
        if self.gram is None:
            unit = F.normalize(features)
            return unit @ self.vectors.T, unit @ unit.T
        cosines = self.gram.index_select(0, rows)
        return cosines * self.seen, cosines.index_select(1, rows)

    def remember(self, rows: Tensor, features: Tensor) -> None:
        """Store a batch once this step is over. Until then, the backward pass needs the bank."""
        self.pending = rows, features.detach()

    def after_step(self) -> None:
        if self.pending is not None:
            (rows, features), self.pending = self.pending, None
            self.seen.index_fill_(0, rows, 1)
            if self.gram is None:
                self.vectors.index_copy_(0, rows, F.normalize(features))
