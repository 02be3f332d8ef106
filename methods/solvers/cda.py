"""CDA: Collaborative Distribution Alignment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import entr
from torch import Tensor

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base import UNKNOWN, UNLABELLED, MemoryUse, Samples
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.centring import Centring
from shiftbench.methods.solvers.linear import class_means, distances

Terms = Callable[[Tensor], dict[str, Tensor]]


class Cda(Centring):
    """Weakly supervised open-set adaptation by dual-domain collaboration (Tan et al., CVPR 2019).

    Pseudo-label both domains and drop the doubtful images. Then fit one linear map for each domain
    that aligns and tightens the known classes and keeps them away from the unknown images. Repeat.

    This is rebuilt from a description of the paper: no code exists, and the formulas of the four
    losses are reconstructions. Every default is ours. They were chosen by the scores on four random
    splits of Office-31's amazon and webcam, so figures on those images are not free of tuning.

    Departures: a penalty keeps the maps near the identity, without which they collapse; each
    predicted class has its own entropy threshold; the features are prepared as in `centring`.
    """

    memory_use = MemoryUse(covariances=4, full_kernels=1)

    @dataclass(frozen=True)
    class Config(Centring.Config):
        marginal: NonNegativeFloat = 1.0
        """λ_M, for the distance between the domains' means."""
        compactness: NonNegativeFloat = 10.0
        """λ_G, for the scatter within classes."""
        separation: NonNegativeFloat = 0.1
        """λ_U, for known images that are nearer to an unknown one than to their centre."""
        identity: PositiveFloat = 0.05
        """The weight of Σ‖W − I‖²."""
        by_class: bool = True
        """Compare an entropy with its class's mean. The paper compares it with the mean of all."""
        rounds: PositiveInt = 10
        iterations: PositiveInt = 20
        """Of L-BFGS, in each round."""

    config: Config

    def align(self, both: Samples, in_target: NDArray[np.bool_]) -> Samples:
        maps = torch.eye(both.features.shape[1], dtype=torch.float64).repeat(2, 1, 1)
        latent, labels = both, None
        for _ in range(self.config.rounds):
            before = labels
            labels = pseudo_labels(self.probabilities(latent), both.labels, self.config.by_class)
            if before is not None and np.array_equal(labels, before):
                break
            maps = self.fit_maps(
                maps, losses(Samples(both.features, labels), in_target, latent.features)
            )
            latent = both.having(
                project(torch.tensor(both.features), torch.tensor(in_target), maps).numpy()
            )
        return latent

    def fit_maps(self, start: Tensor, terms: Terms) -> Tensor:
        weights = {"conditional": 1.0} | vars(self.config)
        maps = start.clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [maps], max_iter=self.config.iterations, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimizer.zero_grad()
            total = torch.stack([weights[name] * term for name, term in terms(maps).items()]).sum()
            total.backward()
            return total

        optimizer.step(objective)
        return maps.detach()


def pseudo_labels(probabilities: Floats, given: Ints, by_class: bool) -> Ints:
    """The given labels, and the likeliest for images whose entropy is below the mean."""
    labels = probabilities.argmax(1)
    entropy, free = entr(probabilities).sum(1), given == UNLABELLED
    groups = labels if by_class else np.zeros_like(labels)
    sure = np.zeros(len(labels), bool)
    for group in np.unique(groups[free]):
        members = free & (groups == group)
        sure[members] = entropy[members] < entropy[members].mean()
    return np.where(sure, np.where(labels == probabilities.shape[1] - 1, UNKNOWN, labels), given)


def project(features: Tensor, in_target: Tensor, maps: Tensor) -> Tensor:
    """Each row times its domain's map, of the [2, D, D]."""
    return torch.where(in_target[:, None], features @ maps[1], features @ maps[0])


def losses(both: Samples, in_target: NDArray[np.bool_], latent: Floats) -> Terms:
    """The unweighted terms as a function of the maps. Nearest unknowns are found in `latent`."""
    unknown = both.labels == UNKNOWN
    unknowns = torch.tensor(both.features[unknown]), torch.tensor(in_target[unknown])
    rows = [(in_target == side) & (both.labels >= 0) for side in (False, True)]
    shared = np.intersect1d(*(both.labels[its] for its in rows))
    domains = [
        Known.of(both[its], shared, distances(latent[its], latent[unknown]), side)
        for side, its in enumerate(rows)
        if its.any()
    ]

    def terms(maps: Tensor) -> dict[str, Tensor]:
        found = {"identity": (maps - torch.eye(maps.shape[1])).square().sum()}
        if len(domains) == 2:
            a, b = domains
            found["marginal"] = (a.mean @ maps[0] - b.mean @ maps[1]).square().sum() / 2
            found["conditional"] = (a.centres @ maps[0] - b.centres @ maps[1]).square().sum() / 2
        to_centre = [(d.offsets @ maps[d.side]).norm(dim=1) for d in domains]
        found["compactness"] = torch.stack([f.square().mean() for f in to_centre]).sum() / 2
        if unknown.any():
            mapped = project(*unknowns, maps)
            to_unknown = [
                (d.features @ maps[d.side] - mapped[d.nearest]).norm(dim=1) for d in domains
            ]
            hinges = [(1 + f - u).relu().mean() for f, u in zip(to_centre, to_unknown, strict=True)]
            found["separation"] = torch.stack(hinges).sum()
        return found

    return terms


@dataclass(frozen=True)
class Known:
    """What the losses need of one domain's known images."""

    side: int
    features: Tensor
    mean: Tensor
    centres: Tensor
    """Of the classes that both domains have."""
    offsets: Tensor
    """From each image's class centre to it."""
    nearest: Tensor
    """Each image's nearest unknown one."""

    @classmethod
    def of(cls, known: Samples, shared: Ints, to_unknowns: Floats, side: int) -> "Known":
        classes, centres = class_means(known)
        offsets = known.features - centres[classes.searchsorted(known.labels)]
        nearest = to_unknowns.argmin(1) if to_unknowns.size else np.empty(0)
        parts = (
            known.features,
            known.features.mean(0),
            centres[np.isin(classes, shared)],
            offsets,
            nearest,
        )
        return cls(side, *map(torch.tensor, parts))
