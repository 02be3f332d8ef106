"""From a user's images to features, and from those to a saved model's predictions."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import seed_everything

from benchmark import terminal
from benchmark.adapting.saved import Header, Saved
from benchmark.options import Options
from benchmark.planning.feeds import ExtractedFeatures
from benchmark.planning.plan import check_assignments
from benchmark.planning.variants import Variant, variants
from benchmark.running.fitting import fit_predict
from benchmark.sweep.hardware import threads, usable_memory
from benchmark.sweep.local import Local
from benchmark.sweep.prepare import ShardJob
from datamodules.datasets.catalogue import Card
from datamodules.datasets.dataset import Domain
from datamodules.errors import InputError
from datamodules.inputs import Features
from datamodules.module import TaskDataModule
from datamodules.task import UNLABELLED, Ints, Side, Task
from methods import Predictions
from methods.core.registry import Reference
from methods.parts.backbones import BackboneSpec
from methods.parts.encoders import Encoder
from methods.shift.model import Model
from methods.shift.shift import Shift

Array = NDArray[Any]


def features(spec: BackboneSpec, images: dict[Path, Domain], options: Options) -> list[Array]:
    """For each folder. They are kept in the cache."""
    view, width = spec.view(finetune=False), spec.width
    feeds = {folder: ExtractedFeatures(spec, width, folder, view) for folder in images}
    stores = {folder: feeds[folder].store(domain) for folder, domain in images.items()}
    shards = [
        ShardJob(feeds[f], f.name, it) for f, store in stores.items() for it in store.missing()
    ]
    Local(options, terminal.console(stderr=True)).fill_cache(shards)
    return [store.read(np.arange(len(store.paths))) for store in stores.values()]


def task_of(classes: tuple[str, ...], source: Ints, target: Ints) -> Task:
    return Task(
        classes,
        Side("source", np.arange(len(source)), source),
        Side("target", np.arange(len(target)), target),
    )


def variant_of(header: Header, task: Task, width: int) -> Variant:
    """The method with its options, if it can do the task."""
    reference, options = Reference.parse(header.method), Options.parse(set=header.options)
    method = reference.load()
    check_assignments(options, {method.name})
    variant, *others = variants(reference, Card("", task.classes, {}, {}), 1, options)
    if others:
        raise InputError("--set takes one value for each option here.")
    if obstacle := method.obstacle(task, "frozen"):
        raise InputError(f"{method.name} cannot label these images: {obstacle}.")
    if (needed := variant.memory(task, width)) > usable_memory():
        raise InputError(
            f"{method.name} would need {needed / 1e9:,.0f} GB of memory for so many images."
        )
    return variant


def learn(
    header: Header, task: Task, source: Array, target: Array
) -> tuple[dict[str, Array], Predictions]:
    """A saved model's own tensors, and predictions for the whole target; blank where labelled."""
    variant = variant_of(header, task, source.shape[1])
    inputs: Any = {
        "source": Features(torch.from_numpy(source)),
        "target": Features(torch.from_numpy(target)),
    }
    seed_everything(header.seed, verbose=False)
    method = variant.build(task, Encoder(source.shape[1]))
    with threads(1 if variant.recipe else torch.get_num_threads()):  # Steps are too small to share.
        unlabelled = fit_predict(method, TaskDataModule(task, inputs, header.seed))
    predictions = Predictions.blank(len(target))
    predictions.fill(torch.from_numpy(task.target.unlabelled), unlabelled)
    if isinstance(method, Shift) and not method.config.subsample:
        return {name: tensor.numpy() for name, tensor in vars(method.model).items()}, predictions
    return {"source": source, "source_labels": task.source.labels, "target": target}, predictions


def apply(saved: Saved, images: Domain, new: Array) -> Predictions:
    """A method other than `shift` is fitted again, with the new images in its target."""
    tensors = saved.tensors
    if "prototypes" in tensors:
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
