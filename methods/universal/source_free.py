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

from methods import Batch, GradientMethod, Predictions, Recipe, Role, Stage
from methods.parts.entropy import doubt
from methods.parts.necks import WIDTH, bottleneck

RECIPE = Recipe(batch_size=64, weight_decay=1e-3, balanced=False)
"""Stages are counted in epochs. Its steps stand for the whole, so that a budget can scale them."""


class SourceFree(GradientMethod):
    designed_for = ("universal",)
    finetune_recipe = frozen_recipe = RECIPE
    capturable = True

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
        self.banked_features = nn.Buffer(torch.zeros(images, WIDTH))
        self.banked_probabilities = nn.Buffer(torch.zeros(images, classes))
        self.pseudo_labels = nn.Buffer(torch.zeros(images, classes))
        self.epoch = 0

    def stages(self) -> list[Stage]:
        def recipe(epochs: int, images: int, rate: float) -> Recipe:
            steps = epochs * max(1, images // self.recipe.batch_size) * self.recipe.steps
            return replace(self.recipe, steps=-(-steps // RECIPE.steps), rate=rate)

        config, labelled, images = (
            self.config,
            int((self.task.source.labels >= 0).sum()),
            len(self.task.target),
        )
        source = self.stage(
            self.source_losses, recipe(config.source_epochs, labelled, self.recipe.rate)
        )
        trains = {self.neck: 1.0, self.encoder: self.recipe.backbone_factor}
        adapt = self.stage(
            self.losses, recipe(config.epochs, images, self.recipe.rate / 10), trains
        )
        epoch = max(1, images // self.recipe.batch_size)
        return [
            replace(source, domains=("source",)),
            replace(adapt, domains=("target",), refresh=self.start_epoch, refresh_every=epoch),
        ]

    def source_losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.head(self.neck(self.encoder(batch.source)))
        return {"source": F.cross_entropy(logits, batch.source_labels, label_smoothing=0.1)}

    def start_epoch(self) -> None:
        features = self.features("target")
        self.banked_features.copy_(F.normalize(features))
        self.banked_probabilities.copy_(self.head(features).softmax(1))
        labels, unknown = self.label(self.banked_features, self.banked_probabilities)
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
        self.latest = unit.detach(), logits.detach().softmax(1)
        nearest = (
            (unit.detach() @ self.banked_features.T)
            .topk(min(5, len(self.task.target)))
            .indices[:, 1:]
        )
        agreement = F.cross_entropy(logits, self.banked_probabilities[nearest].mean(1))
        errors = F.cross_entropy(logits, self.pseudo_labels.index_select(0, rows), reduction="none")
        return self.pseudo_losses(unit, errors, rows) | {
            "neighbours": self.config.neighbours * agreement
        }

    def after_step(self, batch: Batch) -> None:
        if len(batch.target):
            self.banked_features.index_copy_(0, batch.target_rows, self.latest[0])
            self.banked_probabilities.index_copy_(0, batch.target_rows, self.latest[1])

    def decide(self, features: Tensor, role: Role) -> Predictions:
        logits = self.head(features)
        score = doubt(logits)
        return Predictions.from_logits(logits, score, score > self.config.threshold)

    def count_classes(self, unit: Tensor, multiples: Sequence[float]) -> int:
        """Ĉ: the multiple of K whose k-means has the best silhouette, on a t-SNE of the target."""
        points, seed = unit.cpu().numpy(), self.data.seed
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
