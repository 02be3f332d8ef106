"""Fit a method on a DataModule under a Lightning Trainer, with the options that make it fast."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy

from shiftbench.benchmark.plan.spec import FitSpec
from shiftbench.benchmark.results.curves import LOGS
from shiftbench.benchmark.results.runs_folder import CHECKPOINTS
from shiftbench.benchmark.run import ReportProgress
from shiftbench.benchmark.run.callbacks import LossLogging, Throughput
from shiftbench.benchmark.run.checkpoints import AtomicCheckpointIO, Tally, TimedCheckpoint
from shiftbench.benchmark.run.hardware import threads
from shiftbench.benchmark.run.loggers import AppendOnlyCSVLogger
from shiftbench.datamodules.features.devices import local_device
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task_module import TaskDataModule
from shiftbench.methods.base import Method
from shiftbench.methods.nn.distributed import world_size


@dataclass(frozen=True)
class WorkDirectory:
    """Where a gradient run's checkpoints and logs go while it is unfinished."""

    folder: Path
    checkpoint_every: float = 300
    keep_checkpoints: bool = False
    loggers: Sequence[Logger] = ()
    """Any that are wanted beside the CSVLogger."""


@dataclass(frozen=True)
class Fitted:
    method: Method
    """As its last fit left it."""
    predictions: Predictions
    """For the scored images, in the answer key's order."""
    steps: int
    """The optimiser steps of the longest fit."""
    ms_per_step: float | None
    tally: Tally


def fit(
    spec: FitSpec,
    report: ReportProgress = lambda share: None,
    work: WorkDirectory | None = None,
    callbacks: Sequence[Callback] = (),
    solver_threads: int = 1,
) -> Fitted:
    """Train to the last step and predict. In the weak setting, a one-way method is fitted twice."""
    # With one thread, sums have one order, and so scores do not depend on --jobs.
    count = solver_threads if spec.is_solver else 1
    if spec.data.source.track == "finetune":
        count = torch.get_num_threads()
    with spec.method.imported() as (method_class, code), threads(count), _quiet_lightning():
        tally = Tally(code)
        whole = TaskDataModule(spec.data, resident=not spec.is_solver)
        is_whole = spec.is_solver or method_class.two_way or len(spec.task.scored) == 1
        datamodules = [whole] if is_whole else whole.directions()
        throughput = Throughput(report, len(datamodules))
        speed = _speed_options(spec, datamodules[0])
        loss_logging = LossLogging(speed.get("steps_per_call", 1))
        loggers: list[Logger] = []
        if work and not spec.is_solver:
            loggers = [AppendOnlyCSVLogger(work.folder, LOGS), *work.loggers]

        parts, steps = [], 0
        for number, data in enumerate(datamodules, 1):
            method = method_class.from_datamodule(
                data, budget=spec.budget, options=spec.options, **speed
            )
            own: list[Callback] = []
            resume_from = None
            if work and not spec.is_solver:
                file = work.folder / CHECKPOINTS.replace("*", str(number))
                # A run that is resumed in a later fit must not have to repeat this one.
                keep = work.keep_checkpoints or number < len(datamodules)
                saver = TimedCheckpoint(file, work.checkpoint_every, keep, tally)
                own, resume_from = [loss_logging, saver], saver.resumable()
            trainer = make_trainer([throughput, *callbacks, *own], loggers)
            trainer.fit(method, datamodule=data, ckpt_path=resume_from, weights_only=True)
            steps = max(steps, trainer.global_step)
            parts += cast(list[Predictions], trainer.predict(method, datamodule=data))
    return Fitted(method, Predictions.join(parts), steps, throughput.ms_per_step, tally)


def make_trainer(callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()) -> Trainer:
    """Return a silent Trainer on this process's device, within its process group if it has one."""
    options = _distribution()
    options["plugins"] = [*options.get("plugins", ()), AtomicCheckpointIO()]
    return Trainer(
        accelerator=local_device().type,
        max_epochs=-1,
        callbacks=list(callbacks),
        logger=list(loggers) or False,
        log_every_n_steps=0,
        benchmark=True,
        inference_mode=False,  # The rows that a method caches in `decide` stay ordinary tensors.
        enable_checkpointing=any(isinstance(each, TimedCheckpoint) for each in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_autolog_hparams=False,
        **options,
    )


def _speed_options(spec: FitSpec, data: TaskDataModule) -> dict[str, Any]:
    """Take enough steps in a call to dwarf Lightning's cost for it, and few enough to watch."""
    if spec.is_solver:
        return {}
    on_gpu = local_device().type == "cuda"
    steps = 1
    if data.task_data.inputs["source"].small:
        steps = 250
    elif on_gpu:
        steps = 50
    return {"steps_per_call": spec.steps_per_call or steps, "capture": on_gpu and not spec.eager}


def _distribution() -> dict[str, Any]:
    """The worker has initialised any process group. Lightning must not start one or heed Slurm."""
    if world_size() == 1:
        return {"devices": 1, "plugins": [LightningEnvironment()]}
    strategy = DDPStrategy(
        cluster_environment=TorchElasticEnvironment(),
        find_unused_parameters=True,  # A stage may train only some parts.
        broadcast_buffers=False,  # Banks agree by themselves, and are large.
    )
    on_node = int(environ["LOCAL_WORLD_SIZE"])
    return {"strategy": strategy, "devices": on_node, "num_nodes": world_size() // on_node}


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and its advice on loaders and optimisers do not apply here."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
