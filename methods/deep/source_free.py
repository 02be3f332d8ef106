"""What GLC and LEAD share: a source model, and then adaptation that sees only the target."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from shiftbench.methods.base import (
    Batch,
    GradientMethod,
    MemoryBank,
    Predictions,
    Recipe,
    Requirements,
    Role,
    Stage,
)
from shiftbench.methods.nn.entropy import doubt
from shiftbench.methods.nn.necks import WIDTH, bottleneck

RECIPE = Recipe(batch_size=64, weight_decay=1e-3, balanced=False)
"""The stages' lengths are counted in epochs, and not by its steps."""


class SourceFree(GradientMethod):
    designed_for = ("universal",)
    finetune_recipe = frozen_recipe = RECIPE
    capturable = True
    requirements = Requirements(whole_domains=True)

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        pseudo: float = 0.3
        """η, the weight of the pseudo-labels."""
        neighbours: float = 1.0
        """The weight of agreeing with the four nearest images."""
        source_epochs: PositiveInt = 50
        epochs: PositiveInt = 50
        threshold: PositiveFloat = 0.55
        """Of the entropy, as a share of the greatest."""

    config: Config

    def build(self) -> None:
        classes, images = len(self.task.classes), len(self.task.target)
        self.neck = bottleneck(self.encoder.width, norm=True)
        self.head = weight_norm(nn.Linear(WIDTH, classes))
        self.feature_bank = MemoryBank(images, WIDTH)
        self.probability_bank = MemoryBank(images, classes)
        self.pseudo_labels = nn.Buffer(torch.zeros(images, classes))
        self.epoch = 0

    def stages(self) -> list[Stage]:
        config, batch_size = self.config, self.recipe.batch_size
        source_epoch = max(1, int((self.task.source.labels >= 0).sum()) // batch_size)
        target_epoch = max(1, len(self.task.target) // batch_size)

        recipe = replace(self.recipe, steps=config.source_epochs * source_epoch)
        source = replace(self.stage(self.source_losses, recipe), domains=("source",))

        recipe = replace(self.recipe, steps=config.epochs * target_epoch, lr=self.recipe.lr / 10)
        trains = {self.neck: 1.0, self.encoder: self.recipe.backbone_factor}
        adapt = replace(
            self.stage(self.losses, recipe, trains),
            domains=("target",),
            refresh=self.start_epoch,
            refresh_every=target_epoch,
        )
        return [source, adapt]

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self(batch.source)
        return {"source": F.cross_entropy(logits, batch.source_labels, label_smoothing=0.1)}

    def start_epoch(self) -> None:
        features = self.features("target")
        self.feature_bank.vectors.copy_(F.normalize(features))
        self.probability_bank.vectors.copy_(self.head(features).softmax(1))
        labels, unknown = self.label(self.feature_bank.vectors, self.probability_bank.vectors)
        classes = len(self.task.classes)
        self.pseudo_labels.copy_(
            torch.where(unknown[:, None], 1 / classes, F.one_hot(labels, classes))
        )
        self.epoch += 1

    @abstractmethod
    def label(self, unit: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Each target image's class, and whether it is unknown."""

    @abstractmethod
    def pseudo_losses(self, unit: Tensor, errors: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """From a batch's unit features, and its [B] cross-entropies against the pseudo-labels."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, rows = self.neck(self.encoder(batch.target)), batch.target_rows
        logits, unit = self.head(features), F.normalize(features)
        self.feature_bank.update(rows, unit)
        self.probability_bank.update(rows, logits.detach().softmax(1))
        nearest = (
            (unit.detach() @ self.feature_bank.vectors.T)
            .topk(min(5, len(self.task.target)))
            .indices[:, 1:]
        )
        agreement = F.cross_entropy(logits, self.probability_bank.vectors[nearest].mean(1))
        errors = F.cross_entropy(logits, self.pseudo_labels.index_select(0, rows), reduction="none")
        return self.pseudo_losses(unit, errors, rows) | {
            "neighbours": self.config.neighbours * agreement
        }

    def decide(self, features: Tensor, role: Role) -> Predictions:
        logits = self.head(features)
        score = doubt(logits)
        return Predictions.from_logits(logits, score, score > self.config.threshold)

    def count_classes(self, unit: Tensor, multiples: Sequence[float]) -> int:
        """Ĉ: the multiple of K whose k-means has the best silhouette, on a t-SNE of the target."""
        points, seed = unit.cpu().numpy(), self.seed
        if len(points) > 20_000:
            points = np.random.default_rng(seed).permutation(points)[: len(points) // 3]
        plane = TSNE(perplexity=min(30, len(points) - 1), random_state=seed).fit_transform(points)
        counts = {min(max(2, int(m * len(self.task.classes))), len(points) - 1) for m in multiples}
        return max(
            sorted(counts),
            key=lambda k: silhouette_score(plane, KMeans(k, random_state=seed).fit_predict(plane)),
        )


def top_sets(probabilities: Tensor, count: int) -> Tensor:
    """[K, N] For each class, weights that average over its ⌊N/Ĉ⌋ likeliest images."""
    size = len(probabilities) // count
    return torch.zeros_like(probabilities.T).scatter(
        1, probabilities.T.topk(size).indices, 1 / size
    )
