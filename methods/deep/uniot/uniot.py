"""UniOT: a Unified Optimal Transport framework."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from shiftbench.methods.base import (
    Batch,
    CosineHead,
    GradientMethod,
    MemoryBank,
    Predictions,
    Requirements,
    Role,
    Stage,
)
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.deep.uniot.transport import sinkhorn, unbalanced
from shiftbench.methods.nn.necks import WIDTH
from shiftbench.methods.nn.precision import MixedPrecision


@dataclass(frozen=True)
class Plan:
    masses: Floats
    """[K, N] As multiples of an image's even share."""
    totals: Floats
    """[K] They sum to 1."""

    def accepted(self, count: int) -> NDArray[np.bool_]:
        """Which of the first images have over an even share, in a class with at least one."""
        masses, common = self.masses[:, :count], self.totals >= 1 / len(self.totals)
        return masses[common].max(0, initial=0) > masses[~common].max(0, initial=1)


class Uniot(GradientMethod):
    """Unified optimal transport for universal domain adaptation (Chang et al., NeurIPS 2022).

    Unbalanced transport to the source's prototypes finds the target images of shared classes.
    Balanced transport to prototypes of the target's own clusters the rest.

    Its decision is random and weighs all images at once. It rejects many where none is unknown.

    Departures: transport is solved by Newton's method, to the same fixed point; on frozen features
    the projection's hidden layer is 512 wide, not 2048, and the class shares β stay uniform. We
    inferred the latter by matching UniOOD's published figures, not from its code. The paper's
    `memory=0.7` scores higher there on Office-31's universal split.
    """

    designed_for = ("universal",)
    requirements = Requirements(whole_domains=True)
    dataset_defaults = {
        "officehome": {"prototypes": 150, "queue": 4000, "memory": 1.0},
        "visda": {"prototypes": 500, "queue": 5000},
    }

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        discovery: float = 0.1
        """The weight of private-class discovery."""
        detection: float = 0.1
        """The weight of common-class detection."""
        delay: int = 100
        """Steps before detection starts."""
        prototypes: PositiveInt = 50
        queue: PositiveInt = 2000
        memory: Annotated[float, Field(gt=0, le=1)] | None = None
        """μ, the share of β that each step keeps. By default 0.7, but 1 on frozen features."""
        hidden: PositiveInt | None = None
        """The width of the projection's hidden layer."""

    config: Config

    def build(self) -> None:
        classes, config = len(self.task.classes), self.config
        hidden, memory = (2048, 0.7) if self.track == "finetune" else (512, 1.0)
        hidden, self.retention = config.hidden or hidden, config.memory or memory
        self.neck = MixedPrecision(
            nn.Linear(self.encoder.width, hidden), nn.ReLU(), nn.Linear(hidden, WIDTH)
        )
        self.head = CosineHead(WIDTH, classes, 0.1)
        self.clusters = CosineHead(WIDTH, config.prototypes, 0.1)
        length = max(1, config.queue // self.recipe.batch_size) * self.recipe.batch_size
        self.queue = MemoryBank(length, WIDTH)
        self.queued_rows = MemoryBank(length, dtype=torch.int64)
        self.shares = nn.Buffer(torch.full((classes,), 1 / classes, dtype=torch.float64))
        self.log_y = np.zeros(classes)
        self.rng = np.random.default_rng(self.seed)

    def stages(self) -> list[Stage]:
        return [replace(self.stage(self.losses), refresh=self.fill_queue)]

    def fill_queue(self) -> None:
        rows = np.resize(self.rng.permutation(len(self.task.target)), len(self.queue.vectors))
        self.queued_rows.vectors.copy_(torch.from_numpy(rows))
        self.queue.vectors.copy_(F.normalize(self.features("target"))[self.queued_rows.vectors])

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The projection has no BatchNorm, so one product serves both domains."""
        both = self.neck(torch.cat([self.encoder(batch.source), self.encoder(batch.target)]))
        return both[: len(batch.source)], both[len(batch.source) :]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        source, target = self.embed(batch)
        unit = F.normalize(target.detach())
        self.enqueue(batch, unit)
        losses = {
            "source": F.cross_entropy(self.head(source), batch.source_labels),
            "discovery": self.config.discovery * self.discovery(target, unit, batch.target_rows),
        }
        if batch.step > self.config.delay:
            plan = self.transport(torch.cat([unit, self.queue.vectors]), 1e-4)
            kept, best = plan.accepted(len(unit)), plan.masses[:, : len(unit)].argmax(0)
            self.shares.lerp_(torch.from_numpy(plan.totals).to(self.shares), 1 - self.retention)
            labels = torch.from_numpy(np.where(kept, best, -100)).to(self.device)
            errors = F.cross_entropy(self.head(target), labels, reduction="sum")
            losses["detection"] = self.config.detection * errors / max(1, kept.sum())
        return losses

    def enqueue(self, batch: Batch, unit: Tensor) -> None:
        """Put a batch in the place of the oldest one, once this step is over."""
        places = torch.arange(len(unit), device=self.device) + len(unit) * batch.step.long()
        places %= len(self.queue.vectors)
        self.queue.update(places, unit)
        self.queued_rows.update(places, batch.target_rows)

    def discovery(self, target: Tensor, unit: Tensor, rows: Tensor) -> Tensor:
        """Each image takes its own soft cluster, and swaps one with its nearest neighbour."""
        in_batch = rows.new_zeros(len(self.task.target), dtype=torch.bool).index_fill_(
            0, rows, True
        )
        queued = (unit @ self.queue.vectors.T).index_fill_(
            1, in_batch[self.queued_rows.vectors].nonzero()[:, 0], -2
        )
        nearest, live = queued.max(1), (unit @ unit.T).fill_diagonal_(-2).max(1)
        neighbours = torch.where(
            (live.values > nearest.values)[:, None],
            unit[live.indices],
            self.queue.vectors[nearest.indices],
        )
        others = self.queue.vectors[
            self.rng.permutation(len(self.queue.vectors))[: self.config.prototypes]
        ]
        logits = self.clusters(torch.cat([target, neighbours, others]))
        size, clusters = len(unit), sinkhorn(logits.detach() * self.clusters.temperature)
        own, theirs = clusters[:size], clusters[size : 2 * size]
        swapped = F.cross_entropy(logits[:size], theirs) + F.cross_entropy(
            logits[size : 2 * size], own
        )
        return (F.cross_entropy(logits[:size], own) + swapped / 2) / 2

    def transport(self, unit: Tensor, tolerance: float) -> Plan:
        """The plan for these images, with rows added that even out known and unknown."""
        prototypes, shares = (
            self.head.get_parameter("weight").detach(),
            self.shares.double().cpu().numpy(),
        )

        def solve(cosines: Floats, copies: Floats) -> Plan:
            masses, self.log_y = unbalanced(cosines, shares, self.log_y, tolerance, copies)
            return Plan(masses * copies.sum(), masses @ copies)

        cosines = (prototypes @ unit.T).double().cpu().numpy()
        surplus = 2 * int((cosines.max(0) > 0.7).sum()) - len(unit)
        if surplus > 0:  # Add mixtures of an image and its farthest prototype.
            drawn = cosines[:, self.rng.integers(len(unit), size=surplus)]
            farthest = (prototypes @ prototypes.T).float().cpu().numpy()[:, drawn.argmin(0)]
            mixed = (drawn + farthest) / np.sqrt(2 + 2 * drawn.min(0)).clip(min=1e-6)
            return solve(np.hstack([cosines, mixed]), np.ones(len(unit) + surplus))
        first = solve(cosines, np.ones(len(unit)))
        if not len(sure := np.flatnonzero(first.accepted(len(unit)))):
            return first
        return solve(
            cosines,
            np.bincount(self.rng.choice(sure, -surplus), minlength=len(unit)) + np.ones(len(unit)),
        )

    def decide(self, features: Tensor, role: Role) -> Predictions:
        masses = self.transport(F.normalize(features), 1e-6).masses[:, : len(features)]
        mass = masses.max(0)
        return Predictions.of(masses.argmax(0), mass / (1 + mass), -mass, mass <= 1)
