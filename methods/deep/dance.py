"""DANCE: Domain Adaptative Neighborhood Clustering via Entropy optimization."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from shiftbench.methods.base import Batch, CosineHead, GradientMethod, MemoryBank, Recipe, entropy
from shiftbench.methods.nn.entropy import entropy_threshold

GUARD = 1e-5
"""Inside the official code's logarithms. Over a large bank it is not negligible."""
GRAM_LIMIT = 8192
"""The most images for which all cosines are kept, in 256 MiB."""


class Dance(GradientMethod):
    """Universal domain adaptation through self-supervision (Saito et al., NeurIPS 2020).

    Each target image is drawn to a neighbour or to a source prototype, and its entropy is pushed
    away from the threshold at which it would be rejected.

    With frozen features only the prototypes can move, so neighbourhood clustering is all but inert
    and the gain is entropy separation's. To study it, fine-tune or set `adapter`.

    Where paper and official code differ, this follows the code: domain-specific BatchNorm is only
    the separate passes, the target is not augmented, and the separation loss is −margin, not 0,
    inside the margin.

    Departures: ρ is exactly (ln K)/2, not rounded; there are 10,000 steps, not 10,001; the
    prototypes are projected after the last step too; mixed precision is bf16, not fp16.
    """

    designed_for = ("closed", "partial", "open", "universal")
    finetune_recipe = Recipe(augment_target=False)
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        temperature: PositiveFloat = 0.05
        """τ, which divides every cosine."""
        margin: NonNegativeFloat = 0.5
        """m: entropies this close to the threshold are left alone."""
        clustering: float = 0.05
        """λ for neighbourhood clustering."""
        separation: float = 0.05
        """λ for entropy separation."""

    config: Config

    def build(self) -> None:
        width = self.embedding_width()
        self.head = CosineHead(width, len(self.task.classes), self.config.temperature)
        self.bank = MemoryBank(len(self.task.target), width)
        self._gram: Tensor | None = None

    def on_train_start(self) -> None:
        """Compute the cosines between all target images once, if their features cannot change."""
        super().on_train_start()
        self._gram = None
        if self.has_own_batches and self.encoder.fixed and len(self.task.target) <= GRAM_LIMIT:
            unit = F.normalize(self.encoder.extract(self.data.inputs["target"], self.device))
            self._gram = (unit @ unit.T).to(self.dtype)

    def cosines(self, batch: Batch, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines to the bank, [B, N], and within the batch, [B, B], and update it."""
        rows = batch.target_rows
        if self._gram is not None and target is batch.target:  # No layer has touched them.
            self.bank.update(rows, None)
            cosines = self._gram.index_select(0, rows)
            return cosines * self.bank.seen, cosines.index_select(1, rows)
        unit = F.normalize(target)
        self.bank.update(rows, unit)
        return unit @ self.bank.vectors.T, unit @ unit.T

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        config, rows = self.config, batch.target_rows
        source, target = self.embed(batch)
        logits = self.head(target)
        neighbours = neighbour_cosines(*self.cosines(batch, target), rows) / config.temperature
        return {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "clustering": config.clustering * neighbourhood_clustering(logits, neighbours),
            "separation": config.separation * entropy_separation(logits, config.margin),
        }


def neighbour_cosines(to_bank: Tensor, to_batch: Tensor, rows: Tensor) -> Tensor:
    """[B, N + B] The bank, then the batch. An image itself and the batch's stale copies get −1."""
    itself = torch.eye(len(rows), dtype=torch.bool, device=rows.device)
    return torch.cat([to_bank.index_fill(1, rows, -1), to_batch.masked_fill(itself, -1)], 1)


def neighbourhood_clustering(logits: Tensor, neighbours: Tensor) -> Tensor:
    """The entropy of one softmax over the [B, K] prototypes and the [B, N + B] neighbours."""
    return entropy(torch.cat([logits, neighbours], 1), GUARD).mean()


def entropy_separation(logits: Tensor, margin: float) -> Tensor:
    """Minus the distance from each entropy to ρ, with no gradient inside the margin."""
    distance = (entropy(logits, GUARD) - entropy_threshold(logits.shape[1])).abs()
    return -distance.clamp(min=margin).mean()
