"""Small problems, and short ways to run them."""

import os
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from PIL import Image

from benchmark.options import Options
from benchmark.planning.plan import plan
from benchmark.sweep.prepare import missing_shards
from datamodules.datasets.catalogue import cards
from datamodules.datasets.digests import file_digests
from datamodules.datasets.survey import Survey
from datamodules.images import View
from datamodules.inputs import Features, Images
from datamodules.module import TaskDataModule
from datamodules.settings import find_setting
from datamodules.task import UNLABELLED, Side, Task
from methods import Samples
from methods.parts.backbones import SMALL_CNN, BackboneSpec, load_backbone
from methods.parts.encoders import Encoder

VIEW = View(size=10, crop=8, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))


def toy_task(source_labels, target_labels):
    classes = tuple(f"c{i}" for i in range(max(source_labels) + 1))
    sides = [
        Side(name, np.arange(len(labels)), np.array(labels))
        for name, labels in (("a", source_labels), ("b", target_labels))
    ]
    return Task(classes, *sides)


def toy_problem(track="frozen", classes=6, source=60, target=41, seed=0):
    """A DataModule and an encoder. Image i of either domain has the class i % classes."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.rand(classes, 10, 10, 3, generator=generator)

    def inputs(count):
        noise = torch.rand(count, 10, 10, 3, generator=generator)
        values = (centres[torch.arange(count) % classes] + noise) / 2
        if track == "frozen":
            return Features(values.flatten(1)[:, :32] - 0.5)
        return Images((255 * values).byte(), VIEW, flip=True)

    task = toy_task([i % classes for i in range(source)], [UNLABELLED] * target)
    data = TaskDataModule(task, {"source": inputs(source), "target": inputs(target)}, seed)
    encoder = Encoder(32) if track == "frozen" else load_backbone(BackboneSpec.find(SMALL_CNN))
    torch.manual_seed(seed)
    return data, encoder


def run_here(**options):
    """Each run's record and per-image predictions, with nothing written but the cache."""
    jobs = plan(Options.parse(**options), print)
    for shard in missing_shards(jobs):
        assert not shard(lambda share: None)
    return [job(lambda share: None) for job in jobs]


def read(folder, name=None):
    """The dataset in a folder: the benchmark of that name, or else whatever it turns out to be."""
    survey = Survey.of_folder(folder, cards()[name] if name else None)
    return survey.dataset(partial(file_digests, folder))


def pose(dataset, setting, source, target, split=None, seed=0):
    setting = find_setting(setting)
    return setting.pose(dataset, setting.split(dataset.card, split), source, target, seed)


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
