"""Listing, decoding and scoring beside the usual library calls."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn import metrics
from torchvision.datasets import ImageFolder

from shiftbench.datamodules.datasets.survey import Survey
from shiftbench.datamodules.features.sources import FromImages
from shiftbench.datamodules.scoring.answer_key import AnswerKey
from shiftbench.datamodules.scoring.metrics import score
from shiftbench.datamodules.task import UNKNOWN
from shiftbench.methods import reject_by_entropy
from tools.speed import plain
from tools.speed.timing import Timing, ready_specs, timed


def listing(quick: bool) -> Iterator[Timing]:
    count = 10_000 if quick else 100_000
    with TemporaryDirectory() as name:
        for domain, label in np.ndindex(2, 100):
            (folder := Path(name, f"d{domain}", f"c{label}")).mkdir(parents=True)
            for image in range(count // 200):
                os.mknod(folder / f"{image}.jpg")
        seconds, survey = timed(lambda: Survey.of_folder(Path(name)))
        theirs, found = timed(lambda: [len(ImageFolder(its)) for its in Path(name).iterdir()])
    check = f"{sum(map(survey.images, survey.listing)):,} and {sum(found):,} found"
    yield Timing(f"Listing {count:,} files against `ImageFolder`", "s", seconds, theirs, check)


def decoding(quick: bool) -> Iterator[Timing]:
    [spec] = ready_specs("dance", pairs="amazon:dslr")
    source = spec.data.source
    assert isinstance(source, FromImages)
    for domain, store in spec.data.stores.items():
        paths = store.paths[: 32 if quick else 256]
        files = plain.Files(
            [source.origin / path for path in paths], torch.zeros(len(paths)), False
        )
        ours = timed(partial(source.pixels, paths, torch.get_num_threads()))[0]
        theirs = timed(partial(list, map(files.__getitem__, range(len(paths)))))[0]
        work, each = f"Decoding {domain} against torchvision's transforms", 1000 / len(paths)
        yield Timing(work, "ms an image", ours * each, theirs * each)


def scoring(quick: bool) -> Iterator[Timing]:
    count, classes = (5_000, 12) if quick else (300_000, 100)
    rng = np.random.default_rng(0)
    truth = rng.integers(classes + 1, size=count)
    logits = 4 * np.eye(classes + 1, classes)[truth] + rng.normal(size=(count, classes))
    predictions = reject_by_entropy(2 * torch.from_numpy(logits))
    key = AnswerKey(tuple(map(str, range(classes))), (), np.where(truth < classes, truth, UNKNOWN))

    def usual() -> float:
        decided = np.where(predictions.rejected, classes, predictions.labels)
        metrics.roc_auc_score(truth == classes, predictions.unknown_score)
        return 100 * metrics.recall_score(truth, decided, average="macro")

    (seconds, evaluation), (theirs, mean) = timed(lambda: score(predictions, key)), timed(usual)
    check = f"OS {evaluation.scores.os:.2f}, theirs {mean:.2f}"
    yield Timing(f"Scoring {count:,} images against scikit-learn", "s", seconds, theirs, check)
