"""Small problems, and short ways to run them."""

import os
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.plan import plan
from shiftbench.benchmark.run.fitting import make_trainer
from shiftbench.benchmark.run.run import execute
from shiftbench.datamodules import UNLABELLED, Predictions, Task, TaskDataModule
from shiftbench.datamodules.data_spec import DataSpec
from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.datasets.digests import file_digests
from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.features.backbone_spec import SMALL_CNN, BackboneSpec
from shiftbench.datamodules.features.cache import ArrayStore
from shiftbench.datamodules.features.sources import GivenFeatures, Pixels
from shiftbench.datamodules.images import Preprocessing
from shiftbench.datamodules.settings import find_setting
from shiftbench.datamodules.task import Side
from shiftbench.methods import Samples

PREPROCESSING = Preprocessing(size=10, crop=8, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))


def toy_task(source_labels, target_labels):
    classes = tuple(f"c{i}" for i in range(max(source_labels) + 1))
    sides = [
        Side(name, np.arange(len(labels)), np.array(labels))
        for name, labels in (("a", source_labels), ("b", target_labels))
    ]
    return Task(classes, *sides)


def datamodule_of(task, source, target, seed=0, **options):
    """Return a DataModule of [N, D] features or of [N, 10, 10, 3] bytes, without an answer key."""
    source, target, backbone = np.asarray(source), np.asarray(target), BackboneSpec.find(SMALL_CNN)
    if source.ndim == 2:
        source, target = source.astype(np.float32), target.astype(np.float32)
        inputs = GivenFeatures(backbone, source.shape[1], Path())
    else:
        inputs = Pixels(backbone, backbone.info.width, Path(), PREPROCESSING, flip=True)
    arrays = {task.source.domain: source, task.target.domain: target}
    stores = {domain: ArrayStore.holding(rows) for domain, rows in arrays.items()}
    return TaskDataModule(DataSpec(task, None, inputs, stores, seed), **options)


def toy_data(track="frozen", classes=6, source=60, target=41, seed=0, task=None, **options):
    """Return a DataModule in which image i of either domain has the class i % classes."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.rand(classes, 10, 10, 3, generator=generator)

    def inputs(count):
        noise = torch.rand(count, 10, 10, 3, generator=generator)
        values = (centres[torch.arange(count) % classes] + noise) / 2
        return values.flatten(1)[:, :32] - 0.5 if track == "frozen" else (255 * values).byte()

    task = task or toy_task([i % classes for i in range(source)], [UNLABELLED] * target)
    return datamodule_of(task, inputs(source), inputs(target), seed, **options)


def fit_predict(method, data, *callbacks):
    """Fit a method under a silent Trainer, and return its predictions for the scored images."""
    trainer = make_trainer(callbacks)
    trainer.fit(method, data)
    return Predictions.join(trainer.predict(method, data))


def run_here(**options):
    """Return each run's record and per-image predictions, with nothing written but the cache."""
    return [execute(spec) for spec in plan(Options.parse(**options), print)]


def read(folder, name=None):
    """The dataset in a folder: the benchmark of that name, or else whatever it turns out to be."""
    survey = Survey.of_folder(folder, cards()[name] if name else None)
    return survey.dataset(partial(file_digests, folder))


def make_task(dataset, setting, source, target, split=None, seed=0):
    setting = find_setting(setting)
    return setting.make_task(dataset, setting.split(dataset.card, split), source, target, seed)


def plant(folder, paths):
    """Files that differ in content. They are no images, so they serve only to be listed."""
    for parent in {os.path.dirname(path) for path in paths}:  # noqa: PTH120
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        (folder / path).write_bytes(b"%d" % number)
    return folder


def picture(file, shade, size=(12, 12)):
    """An image that differs from that of every other shade."""
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade % 256, shade // 256 % 256, shade // 65536)).save(file, "PNG")
    return file


def blobs(count, classes, shift=0.0):
    """Positive features in 12 dimensions, around centres that every call shares."""
    centres = np.random.default_rng(0).uniform(1, 4, size=(8, 12))
    rng, labels = np.random.default_rng(count), np.arange(count) % classes
    noise = 0.6 * rng.normal(size=(count, 12)) + shift * rng.normal(size=12)
    return Samples(centres[labels] + noise, labels)


def mean_scores(metric, **options):
    scores = defaultdict(list)
    for record, _ in run_here(**options):
        scores[record.run.method].append(getattr(record.scores, metric))
    return {method: np.mean(values) for method, values in scores.items()}
