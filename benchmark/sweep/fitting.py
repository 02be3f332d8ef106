"""Run a method under a Lightning Trainer."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from benchmark.sweep.hardware import local_device
from datamodules.module import Chunk, TaskDataModule
from methods import Method, Predictions

Report = Callable[[float], None]
"""Takes the share of a job that is done."""


def fit_predict(method: Method, data: TaskDataModule, *callbacks: Callback) -> Predictions:
    """Train to the last step and predict the unlabelled images, in the answer key's order."""
    with _quiet_lightning():
        trainer = Trainer(
            accelerator=local_device().type,
            devices=1,
            max_epochs=1,
            callbacks=list(callbacks),
            plugins=[LightningEnvironment()],  # A run inside a Slurm job is still one process.
            benchmark=True,
            inference_mode=False,  # It would taint a backbone that the next run trains.
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(method, datamodule=data)
        return Predictions.join(cast(list[Predictions], trainer.predict(method, datamodule=data)))


class Pace(Callback):
    """Reports progress, and times the steps that follow the first chunk."""

    def __init__(self, report: Report, fits: int) -> None:
        self.report, self.fits = report, fits
        self.fit = -1
        self.steps = 0
        self.start = 0.0
        self.ms_per_step: float | None = None

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, chunk: Chunk, index: int
    ) -> None:
        if index == 0:
            self.fit, self.steps, self.start = self.fit + 1, 0, time.perf_counter()
        else:
            self.steps += len(chunk.steps)
            self.ms_per_step = round(1000 * (time.perf_counter() - self.start) / self.steps, 3)
        self.report((self.fit + (index + 1) / trainer.num_training_batches) / self.fits)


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
