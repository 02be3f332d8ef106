"""DANCE and feature extraction beside plain PyTorch loops."""

import io
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F

from shiftbench.benchmark.plan.options import Options
from shiftbench.datamodules.features.sources import FromImages
from shiftbench.benchmark.results.records import Record
from shiftbench.datamodules.scoring.metrics import score
from shiftbench.benchmark.run.run import RunJob
from shiftbench.benchmark.launch.slots import local_device, threads
from shiftbench.benchmark.launch.sweep import execute
from shiftbench.datamodules.task import Role
from shiftbench.methods import GradientMethod, reject_by_entropy
from shiftbench.methods.registry import registered
from tools.speed import plain
from tools.speed.timing import Timing, features, ignore, pairs, ready_jobs, timed


def files(job: RunJob, role: Role) -> list[Path]:
    assert isinstance(job.feed, FromImages)
    return [
        job.feed.origin / job.stores[job.task[role].domain].paths[image]
        for image in job.task[role].images
    ]


def h_score(record: Record) -> float:
    return record.scores.h_score or 0.0


def frozen_dance(quick: bool) -> Iterator[Timing]:
    ours, theirs = [], []
    for job in ready_jobs("dance", setting="universal", pairs=pairs(quick)):
        record, _ = job(ignore)
        ours.append((record.execution.cpu_seconds, h_score(record)))
        theirs.append(plain_frozen_dance(job))
    (seconds, h), (plain_seconds, plain_h) = (
        map(fmean, zip(*x, strict=True)) for x in (ours, theirs)
    )
    check = f"H-score {h:.1f}, plain {plain_h:.1f}"
    yield Timing(
        "Frozen DANCE against DataLoaders, mean over pairs", "CPU s", seconds, plain_seconds, check
    )


def plain_frozen_dance(job: RunJob) -> tuple[float, float]:
    source, target = map(torch.from_numpy, features(job))
    labels = torch.tensor(job.task.source.labels)
    torch.manual_seed(0)
    with threads(1):
        seconds, logits = timed(
            lambda: plain.frozen_dance(source, labels, target, 5000), time.process_time
        )
    return seconds, score(reject_by_entropy(logits), job.key).scores.h_score or 0.0


def methods(quick: bool) -> Iterator[Timing]:
    """Each in a setting of its own, beside source-only. Small stand-ins keep it to minutes."""
    chosen = ["source-only", "dance", "ovanet", "shift"] if quick else registered()
    rows = []
    for name in dict.fromkeys(["source-only", *chosen]):
        settings = registered()[name].designed_for
        setting = "universal" if "universal" in settings else settings[0]
        for track in ("frozen", "finetune"):
            if track == "frozen" or issubclass(registered()[name], GradientMethod):
                small = track == "finetune" or setting == "open-domain"
                where = (
                    ("digits", "printed:handwritten") if small else ("office31", "amazon:webcam")
                )
                options = {"setting": setting, "pairs": where[1], "track": track, "steps": 200}
                rows += ready_jobs(name, where[0], **options)
    with TemporaryDirectory() as out, redirect_stderr(io.StringIO()):
        records = execute(rows, Options.parse(out=out)).complete()
    control = {record.run.board.track: record.seconds for record in records[:2]}
    for record in records:
        run, board = record.run, record.run.board
        work = f"`{run.method}`, {board.dataset} {board.track}" + ", 200 steps" * (
            "steps" in run.config
        )
        yield Timing(f"{work}, against source-only", "s", record.seconds, control[board.track])


def extraction(quick: bool) -> Iterator[Timing]:
    [job] = ready_jobs("dance", pairs="amazon:webcam")
    assert isinstance(job.feed, FromImages)
    paths = job.stores["webcam"].shards[0].paths[: 32 if quick else None]
    images = [job.feed.origin / path for path in paths]
    model = plain.network().to(local_device())
    job.feed.compute(paths[:8]), plain.extract(model, images[:32])  # Load and warm up.
    seconds, ours = timed(lambda: job.feed.compute(paths))
    plain_seconds, theirs = timed(lambda: plain.extract(model, images))
    check = f"least cosine {F.cosine_similarity(torch.from_numpy(ours), theirs).min():.4f}"
    per_image = 1000 / len(paths)
    yield Timing(
        "ResNet-50 features against float32",
        "ms an image",
        seconds * per_image,
        plain_seconds * per_image,
        check,
    )


def finetuning(quick: bool) -> Iterator[Timing]:
    if not torch.cuda.is_available():
        return
    three = "amazon:webcam,webcam:amazon,amazon:dslr"
    for job in ready_jobs(
        "dance", track="finetune", steps=300, pairs=pairs(quick) if quick else three
    ):
        record, _ = job(ignore)
        labels = torch.tensor(job.task.source.labels)
        baseline = plain.finetune_dance_ms(files(job, "source"), labels, files(job, "target"))
        work = f"Fine-tuning DANCE, {job.run.source}→{job.run.target}"
        yield Timing(work, "ms a step", record.execution.ms_per_step or 0.0, baseline)
