"""DANCE and feature extraction beside plain PyTorch loops."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F

from benchmark.planning.feeds import FromImages
from benchmark.results.records import Record
from benchmark.results.scoring import score
from benchmark.running.run import RunJob
from benchmark.sweep.hardware import local_device, threads
from datamodules.task import Role
from methods import reject_by_entropy
from methods.core.registry import registered
from speed import plain
from speed.timing import Timing, features, ignore, ready_jobs, timed


def files(job: RunJob, role: Role) -> list[Path]:
    assert isinstance(job.feed, FromImages)
    return [
        job.feed.folder / job.stores[job.task[role].domain].paths[image]
        for image in job.task[role].images
    ]


def h_score(record: Record) -> float:
    return record.scores.h_score or 0.0


def frozen_dance() -> Iterator[Timing]:
    ours, theirs = [], []
    for job in ready_jobs("dance", setting="universal"):
        record, _ = job(ignore)
        ours.append((record.execution.cpu_seconds, h_score(record)))
        theirs.append(plain_frozen_dance(job))
    (seconds, h), (plain_seconds, plain_h) = (
        map(fmean, zip(*x, strict=True)) for x in (ours, theirs)
    )
    check = f"H-score {h:.1f}, plain {plain_h:.1f}"
    yield Timing("Frozen DANCE, mean of six pairs", "CPU s", seconds, plain_seconds, check)


def plain_frozen_dance(job: RunJob) -> tuple[float, float]:
    source, target = map(torch.from_numpy, features(job))
    labels = torch.tensor(job.task.source.labels)
    torch.manual_seed(0)
    with threads(1):
        seconds, logits = timed(
            lambda: plain.frozen_dance(source, labels, target, 5000), time.process_time
        )
    return seconds, score(reject_by_entropy(logits), job.key).scores.h_score or 0.0


def methods() -> Iterator[Timing]:
    """Each in a setting of its own. Office-31 has no open-domain split, so that one uses digits."""
    for name, method in registered().items():
        setting = "universal" if "universal" in method.designed_for else method.designed_for[0]
        small = setting == "open-domain"
        dataset, pair = (
            ("digits", "printed:handwritten") if small else ("office31", "amazon:webcam")
        )
        [job] = ready_jobs(name, dataset, setting=setting, pairs=pair)
        yield Timing(
            f"`{name}`, {dataset} {setting}", "CPU s", job(ignore)[0].execution.cpu_seconds
        )


def extraction() -> Iterator[Timing]:
    [job] = ready_jobs("dance", pairs="amazon:webcam")
    assert isinstance(job.feed, FromImages)
    paths = job.stores["webcam"].shards[0].paths
    images = [job.feed.folder / path for path in paths]
    model = plain.network().to(local_device())
    job.feed.compute(paths[:8]), plain.extract(model, images[:32])  # Load and warm up.
    seconds, ours = timed(lambda: job.feed.compute(paths))
    plain_seconds, theirs = timed(lambda: plain.extract(model, images))
    check = f"least cosine {F.cosine_similarity(torch.from_numpy(ours), theirs).min():.4f}"
    per_image = 1000 / len(paths)
    yield Timing(
        "ResNet-50 features", "ms an image", seconds * per_image, plain_seconds * per_image, check
    )


def finetuning() -> Iterator[Timing]:
    if not torch.cuda.is_available():
        return
    pairs = "amazon:webcam,webcam:amazon,amazon:dslr"
    for job in ready_jobs("dance", track="finetune", steps=300, pairs=pairs):
        record, _ = job(ignore)
        labels = torch.tensor(job.task.source.labels)
        baseline = plain.finetune_dance_ms(files(job, "source"), labels, files(job, "target"))
        work = f"Fine-tuning DANCE, {job.run.source}→{job.run.target}"
        yield Timing(work, "ms a step", record.execution.ms_per_step or 0.0, baseline)
