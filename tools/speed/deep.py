"""DANCE and feature extraction beside plain PyTorch loops and a plain Trainer."""

import io
import time
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import cast

import pytorch_lightning as pl
import torch
import torch.nn.functional as F

from shiftbench.benchmark.launch import sweep
from shiftbench.benchmark.plan.options import Options
from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.results.records import Record
from shiftbench.benchmark.run.fitting import fit
from shiftbench.benchmark.run.hardware import threads
from shiftbench.benchmark.run.run import execute
from shiftbench.datamodules import TaskDataModule
from shiftbench.datamodules.features.devices import local_device
from shiftbench.datamodules.scoring.metrics import score
from shiftbench.datamodules.task import Role
from shiftbench.methods import Dance, GradientMethod, Predictions, reject_by_entropy
from shiftbench.methods.registry import registered
from tools.speed import plain
from tools.speed.timing import Timing, features, pairs, ready_specs, timed


def files(spec: RunSpec, role: Role) -> list[Path]:
    paths = spec.data.stores[spec.task[role].domain].paths
    return [spec.data.source.origin / paths[image] for image in spec.task[role].images]


def h_score(record: Record) -> float:
    return record.scores.h_score or 0.0


def frozen_dance(quick: bool) -> Iterator[Timing]:
    ours, theirs = [], []
    for spec in ready_specs("dance", setting="universal", pairs=pairs(quick)):
        record, _ = execute(spec)
        ours.append((record.execution.cpu_seconds, h_score(record)))
        theirs.append(plain_frozen_dance(spec))
    (seconds, h), (plain_seconds, plain_h) = (
        map(fmean, zip(*x, strict=True)) for x in (ours, theirs)
    )
    check = f"H-score {h:.1f}, plain {plain_h:.1f}"
    yield Timing(
        "Frozen DANCE against DataLoaders, mean over pairs", "CPU s", seconds, plain_seconds, check
    )


def plain_frozen_dance(spec: RunSpec) -> tuple[float, float]:
    source, target = map(torch.from_numpy, features(spec))
    labels = torch.tensor(spec.task.source.labels)
    torch.manual_seed(0)
    with threads(1):
        seconds, logits = timed(
            lambda: plain.frozen_dance(source, labels, target, 5000), time.process_time
        )
    return seconds, score(reject_by_entropy(logits), spec.key).scores.h_score or 0.0


def trainer(quick: bool) -> Iterator[Timing]:
    """Time what the runner's options save. On a CPU they must not change any prediction."""
    [spec] = ready_specs("dance", pairs="amazon:webcam", steps=500 if quick else None)

    def under_a_plain_trainer() -> Predictions:
        data = TaskDataModule(spec.data)
        model = Dance.from_datamodule(data, options=spec.options)
        plain_trainer = pl.Trainer(
            devices=1,
            max_epochs=-1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        plain_trainer.fit(model, data)
        return Predictions.join(cast(list[Predictions], plain_trainer.predict(model, data)))

    fit(replace(spec, options={"steps": 2}))  # The first optimiser imports much of torch.
    seconds, fitted = timed(lambda: fit(spec), time.process_time)
    with threads(1):
        plain_seconds, theirs = timed(under_a_plain_trainer, time.process_time)
    columns = zip(fitted.predictions.columns(), theirs.columns(), strict=True)
    differing = int(torch.stack([a != b for a, b in columns]).any(0).sum())
    work = f"Frozen DANCE, {fitted.steps:,} steps, against a plain Trainer"
    check = f"{differing} of {len(theirs.labels)} predictions differ"
    yield Timing(work, "CPU s", seconds, plain_seconds, check)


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
                rows += ready_specs(name, where[0], **options)
    with TemporaryDirectory() as out, redirect_stderr(io.StringIO()):
        records = sweep.execute(rows, Options.parse(out=out)).complete()
    control = {record.run.board.track: record.seconds for record in records[:2]}
    for record in records:
        run, board = record.run, record.run.board
        work = f"`{run.method}`, {board.dataset} {board.track}" + ", 200 steps" * (
            "steps" in run.config
        )
        yield Timing(f"{work}, against source-only", "s", record.seconds, control[board.track])


def extraction(quick: bool) -> Iterator[Timing]:
    [spec] = ready_specs("dance", pairs="amazon:webcam", weights=plain.weights_file())
    source = spec.data.source
    paths = spec.data.stores["webcam"].shards[0].paths[: 32 if quick else None]
    images = [source.origin / path for path in paths]
    model = plain.network().to(local_device())
    source.compute(paths[:8]), plain.extract(model, images[:32])  # Load and warm up.
    seconds, ours = timed(lambda: source.compute(paths, torch.get_num_threads()))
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
    options = {"pairs": pairs(quick) if quick else three, "weights": plain.weights_file()}
    for spec in ready_specs("dance", "office31", track="finetune", steps=300, **options):
        record, _ = execute(spec)
        labels = torch.tensor(spec.task.source.labels)
        baseline = plain.finetune_dance_ms(files(spec, "source"), labels, files(spec, "target"))
        work = f"Fine-tuning DANCE, {spec.run.source}→{spec.run.target}"
        yield Timing(work, "ms a step", record.execution.ms_per_step or 0.0, baseline)
