"""ATI: Assign and Transform Iteratively."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from shiftbench.datamodules.task import Ints
from shiftbench.methods.base import UNLABELLED, MemoryUse, Predictions, Samples, Solver
from shiftbench.methods.base.samples import Floats
from shiftbench.methods.solvers.ati.assignment import FORBIDDEN, assign, assign_smoothly
from shiftbench.methods.solvers.classifiers import COST, classify, final_classifier
from shiftbench.methods.solvers.linear import TINY, class_means, distances, smallest, standardise

Share = Annotated[float, Field(gt=0, le=1)]


class Ati(Solver):
    """Open set domain adaptation (Panareda Busto and Gall, ICCV 2017).

    Assign the target's images to the source's class centres, map the source so that the centres
    meet their images, and repeat. A linear SVM on the mapped source then classifies the target. In
    the paper's protocol (`busto`), source images labelled unknown are one more class. Without them
    `osvm` rejects, and seldom does: the map has drawn the classes towards the unknown images too.

    Distances are not squared, and damping and stopping are those of the official experiment script.
    The coverage constraint is the paper's; the official code disables it.

    Departures: the map is the limit of gradient descent from the identity, in closed form, where
    the code stops MMA early; there is no PCA; domains are standardised over the task's images, not
    over all 31 classes; `osvm` is a substitute for the 1-vs-set machine.
    """

    designed_for = ("closed", "open")
    source_unknowns = True
    memory_use = MemoryUse(source_kernels=3)

    @dataclass(frozen=True)
    class Config(Solver.Config):
        outliers: Share | None = None
        """r: leaving an image out of the fit costs this share of the way from the least distance
        to the greatest. An outlier is not thereby predicted to be unknown."""
        neighbours: NonNegativeInt = 0
        """How many of its nearest target images each one should agree with."""
        coverage: bool = True
        """Give every centre at least one image."""
        damping: Share = 0.66
        """δ, the share of each map that is applied."""
        rounds: PositiveInt = 4
        tolerance: NonNegativeFloat = 0.01
        cost: PositiveFloat = COST
        """The SVM's C."""

    config: Config

    def solve(self, source: Samples, target: Samples) -> Predictions:
        source, target = standardise(source).labelled, standardise(target)
        train = self.adapt(source, target) + target.labelled
        self.details["classifier"] = kind = final_classifier("lsvm+osvm", train)
        return classify(kind, train, target.features, self.config.cost)

    def adapt(self, source: Samples, target: Samples) -> Samples:
        config = self.config
        links = neighbour_links(target.features, config.neighbours)
        classes, centres = class_means(source)
        outlier = len(classes)  # Also for a labelled image whose class has no centre.
        index = {UNLABELLED: UNLABELLED} | {label: i for i, label in enumerate(classes.tolist())}
        given = np.array([index.get(label, outlier) for label in target.labels.tolist()])

        semi_supervised = ((given >= 0) & (given < outlier)).any()
        before, scale, error = None, TINY, np.inf
        for step in range(config.rounds):
            if semi_supervised and step == 0:
                assigned = np.where(given == UNLABELLED, outlier, given)
            else:
                assigned = assignment(centres, target.features, given, links, config)
            inliers = Samples(target.features, assigned)[assigned != outlier]
            into, out = centre_map(centres, inliers)
            moved = centres + config.damping * centres @ into @ out

            if step or not semi_supervised:
                if before is None:
                    scale = max(residual(centres, inliers), TINY)
                last, error = error, residual(moved, inliers) / scale
                gained = before is None or ((assigned != before) & (assigned != outlier)).any()
                if last - error < config.tolerance or not gained:
                    break
                before = assigned
            source = source.having(source.features + config.damping * source.features @ into @ out)
            centres = moved
        return source


AtiLambda = Ati.preset(
    "ati-lambda",
    "ATI-λ: ATI that leaves images far from every centre out of the fit.",
    designed_for=("open",),
    outliers=0.5,
)
AtiLambdaN1 = AtiLambda.preset(
    "ati-lambda-n1",
    "ATI-λ in which each image should agree with its nearest neighbour.",
    neighbours=1,
)
AtiLambdaN2 = AtiLambda.preset(
    "ati-lambda-n2",
    "ATI-λ in which each image should agree with its two nearest neighbours.",
    neighbours=2,
)


def assignment(
    centres: Floats, target: Floats, given: Ints, links: Ints, config: Ati.Config
) -> Ints:
    """[N] Each image's centre, or C for an outlier. Those that are `given` one keep it."""
    count, free = len(centres), given == UNLABELLED
    apart = distances(target, centres)
    left_out = apart.min() + config.outliers * np.ptp(apart) if config.outliers else FORBIDDEN
    costs = np.c_[apart, np.full(len(target), left_out)]
    costs[~free] = np.where(given[~free, None] == np.arange(count + 1), 0, FORBIDDEN)
    required = np.setdiff1d(np.arange(count), given)
    if not config.coverage or len(required) > free.sum():
        required = required[:0]
    if not len(links):
        return assign(costs, required)
    return assign_smoothly(costs, required, links, np.pad(distances(centres, centres), (0, 1)))


def neighbour_links(target: Floats, neighbours: int) -> Ints:
    """[N · k, 2] Each image, and one of its nearest others."""
    neighbours = min(neighbours, len(target) - 1)
    links = [np.empty((0, 2), np.int64)]
    for rows in (
        np.array_split(np.arange(len(target)), len(target) // 1024 + 1) if neighbours else ()
    ):
        apart = distances(target[rows], target)
        apart[np.arange(len(rows)), rows] = np.inf
        links.append(np.c_[rows.repeat(neighbours), smallest(apart, neighbours).ravel()])
    return np.vstack(links)


def centre_map(centres: Floats, assigned: Samples) -> tuple[Floats, Floats]:
    """[D, C] and [C, D] factors of W − I = S⁺·(T̄ − S), which sends centres to their images' means.

    Standardised centres are linearly dependent, so each is weighted by its number of images.
    """
    used, means = class_means(assigned)
    weights = np.sqrt(np.bincount(assigned.labels)[used])[:, None]
    inverse = np.linalg.pinv(weights * centres[used], rtol=1e-6).astype(np.float64)
    return inverse, weights * (means - centres[used])


def residual(centres: Floats, assigned: Samples) -> float:
    return float(np.linalg.norm(centres[assigned.labels] - assigned.features))
