"""The solvers beside direct statements of their maths, and beside skada. All get one thread."""

import warnings
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.run.hardware import threads
from shiftbench.datamodules import TaskDataModule
from shiftbench.datamodules.task import ROLES, Ints
from shiftbench.methods import Predictions, Samples, Solver
from shiftbench.methods.solvers.ati.assignment import assign
from shiftbench.methods.solvers.classifiers import COST, classify
from shiftbench.methods.solvers.linear import class_means, distances, standardise, unit_rows
from tools.speed import direct
from tools.speed.timing import Timing, features, pairs, ready_specs, timed


def samples(spec: RunSpec) -> list[Samples]:
    sides = zip(features(spec), ROLES, strict=True)
    return [Samples(values.astype(np.float64), spec.task[role].labels) for values, role in sides]


def solve(spec: RunSpec) -> tuple[float, Predictions]:
    with spec.method.imported() as (method_class, _):
        solver = method_class.from_datamodule(TaskDataModule(spec.data), options=spec.options)
    assert isinstance(solver, Solver)
    return timed(partial(solver.solve, *samples(spec)))


def daod(quick: bool) -> Iterator[Timing]:
    def dense(source: Samples, target: Samples) -> Ints:
        first = classify("osnn", source, target.features)
        guesses = np.where(first.rejected, source.labels.max() + 1, first.labels)
        return direct.daod(source.features, source.labels, target.features, guesses, 0.5).argmax(1)

    ours = theirs = 0.0
    differing = 0
    with threads(1):
        for spec in ready_specs("daod", set="daod.mu=0.5", pairs=pairs(quick)):
            seconds, found = solve(spec)
            dense_seconds, labels = timed(partial(dense, *samples(spec)))
            ours, theirs = ours + seconds, theirs + dense_seconds
            differing += (
                np.where(found.rejected, len(spec.task.classes), found.labels) != labels
            ).sum()
    yield Timing(
        "DAOD against a dense solve, sum over pairs",
        "s",
        ours,
        theirs,
        f"{differing} labels differ",
    )


def ati(quick: bool) -> Iterator[Timing]:
    ours = theirs = gap = 0.0
    no_locality = np.empty((0, 2), np.int64), np.zeros((12, 12))
    with threads(1):
        for spec in ready_specs("ati-lambda", split="busto", pairs=pairs(quick)):
            source, target = map(standardise, samples(spec))
            apart = distances(target.features, class_means(source)[1])
            costs = np.c_[apart, np.full(len(apart), apart.min() + np.ptp(apart) / 2)]
            problem = costs, np.arange(apart.shape[1])
            seconds, labels = timed(partial(assign, *problem))
            milp_seconds, best = timed(partial(direct.integer_programme, *problem, *no_locality))
            ours, theirs = ours + 1000 * seconds, theirs + 1000 * milp_seconds
            values = [direct.objective(each, costs, *no_locality) for each in (labels, best)]
            gap = max(gap, abs(values[0] - values[1]))
    work = "ATI-λ's assignment against `milp`, sum over pairs"
    yield Timing(work, "ms", ours, theirs, f"objectives differ by {gap:.1g}")


def shallow(quick: bool) -> Iterator[Timing]:
    """skada gets the same preprocessing, sizes and classifier. Neither side rejects."""
    with warnings.catch_warnings(action="ignore"):
        import skada

    def peer(name: str, source: Samples, target: Samples) -> Ints:
        svm = SVC(C=COST, kernel="linear")
        models: dict[str, tuple[Any, Any]] = {
            "tca": (
                skada.TransferComponentAnalysisAdapter("linear", 30),
                KNeighborsClassifier(1, metric="cosine"),
            ),
            "sa": (skada.SubspaceAlignmentAdapter(80, random_state=0), svm),
            "coral": (skada.CORALAdapter(), svm),
        }
        adapter, classifier = models[name]
        pooled = (standardise(source) + standardise(target)).features
        domains = np.r_[np.full(len(source), 1), np.full(len(target), -2)]
        mapped = adapter.fit_transform(
            unit_rows(pooled) if name == "tca" else pooled, sample_domain=domains
        )
        return classifier.fit(mapped[domains > 0], source.labels).predict(mapped[domains < 0])

    for name in ("tca", "sa", "coral"):
        results = []
        option = {f"{name}.classifier": "osnn" if name == "tca" else "lsvm"}
        with threads(1):
            for spec in ready_specs(name, setting="closed", set=option, pairs=pairs(quick)):
                seconds, found = solve(spec)
                peer_seconds, labels = timed(partial(peer, name, *samples(spec)))
                right = [
                    100 * np.mean(its == spec.key.labels) for its in (found.labels.numpy(), labels)
                ]
                results.append((seconds, peer_seconds, *right))
        seconds, peer_seconds, accuracy, peer_accuracy = map(fmean, zip(*results, strict=True))
        check = f"accuracy {accuracy:.1f}, skada {peer_accuracy:.1f}"
        yield Timing(
            f"{name.upper()} against skada, mean over pairs", "s", seconds, peer_seconds, check
        )
