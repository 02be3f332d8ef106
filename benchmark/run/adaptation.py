"""Fit a method on a user's features, and apply the model that is saved from that."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from shiftbench.benchmark.plan.costs import usable_memory
from shiftbench.benchmark.plan.methods import find_method
from shiftbench.benchmark.plan.spec import FitSpec
from shiftbench.benchmark.plan.variants import Variant, check_assignments, variants
from shiftbench.benchmark.results.saved_model import Header, Saved
from shiftbench.benchmark.run.fitting import fit
from shiftbench.datamodules.data_spec import DataSpec
from shiftbench.datamodules.datasets.dataset import Domain
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.cache import ArrayStore
from shiftbench.datamodules.features.sources import GivenFeatures
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import UNLABELLED, Ints, Side, Task
from shiftbench.methods.solvers.shift.model import Model
from shiftbench.methods.solvers.shift.shift import Shift

Array = NDArray[Any]


def task_of(classes: tuple[str, ...], source: Ints, target: Ints) -> Task:
    return Task(
        classes,
        Side("source", np.arange(len(source)), source),
        Side("target", np.arange(len(target)), target),
    )


def variant_of(header: Header, task: Task, width: int) -> Variant:
    """Return the method with its options, or raise if it cannot do the task."""
    method = find_method(header.method)
    check_assignments(header.options, {method.name})
    variant, *others = variants(method, method.spec.defaults("frozen"), header.options)
    if others:
        raise InputError("--set takes one value for each option here.")
    if obstacle := method.spec.obstacle(task, "frozen"):
        raise InputError(f"{method.name} cannot label these images: {obstacle}.")
    if (needed := method.spec.memory(task, width, variant.values)) > usable_memory():
        raise InputError(
            f"{method.name} would need {needed / 1e9:,.0f} GB of memory for so many images."
        )
    return variant


def learn(
    header: Header, task: Task, source: Array, target: Array
) -> tuple[dict[str, Array], Predictions]:
    """Return a saved model's own tensors, and the target's predictions, blank where labelled."""
    variant = variant_of(header, task, source.shape[1])
    features = GivenFeatures(BackboneSpec(header.backbone), source.shape[1], Path())
    stores = {"source": ArrayStore.holding(source), "target": ArrayStore.holding(target)}
    spec = FitSpec(
        method=variant.method.reference,
        is_solver=variant.method.spec.is_solver,
        options=to_jsonable_python(variant.changed),
        data=DataSpec(task, None, features, stores, header.seed),
    )
    fitted = fit(spec, solver_threads=torch.get_num_threads())
    predictions = Predictions.blank(len(target))
    predictions.fill(torch.from_numpy(task.target.unlabelled), fitted.predictions)
    if isinstance(method := fitted.method, Shift) and not method.config.subsample:
        return {name: tensor.numpy() for name, tensor in method.learnt.items()}, predictions
    return {"source": source, "source_labels": task.source.labels, "target": target}, predictions


def apply(saved: Saved, images: Domain, new: Array) -> Predictions:
    """A method other than `shift` is fitted again, with the new images in its target."""
    tensors = saved.tensors
    if not saved.is_fitted_again:
        model = Model.load({name: torch.from_numpy(it) for name, it in tensors.items()})
        return model.predict(torch.from_numpy(new))
    unseen = ~np.isin(images.digests, tensors["digests"])
    digests = np.r_[tensors["digests"], images.digests[unseen]]
    order = digests.argsort(kind="stable")
    labels = np.r_[tensors["labels"], np.full(unseen.sum(), UNLABELLED)][order]
    task = task_of(saved.header.classes, tensors["source_labels"], labels)
    target = np.vstack([tensors["target"], new[unseen]])[order]
    _, predictions = learn(saved.header, task, tensors["source"], target)
    return predictions.select(torch.from_numpy(digests[order].searchsorted(images.digests)))
