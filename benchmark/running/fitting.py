"""Run a method under a Lightning Trainer."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy

from benchmark.sweep.hardware import local_device
from datamodules.module import Chunk, TaskDataModule
from methods import Method, Predictions
from methods.parts.ranks import ranks

Report = Callable[[float], None]
"""Takes the share of a job that is done."""


def fit_predict(method: Method, data: TaskDataModule, *callbacks: Callback) -> Predictions:
    """Train to the last step and predict the unlabelled images, in the answer key's order."""
    with _quiet_lightning():
        trainer = Trainer(
            accelerator=local_device().type,
            **_processes(),
            max_epochs=1,
            callbacks=list(callbacks),
            benchmark=True,
            inference_mode=False,  # It would taint a backbone that the next run trains.
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(method, datamodule=data)
        return Predictions.join(cast(list[Predictions], trainer.predict(method, datamodule=data)))


def _processes() -> dict[str, Any]:
    """A worker's seat has made any ranks. Lightning must neither start more, nor heed Slurm."""
    if ranks() == 1:
        return {"devices": 1, "plugins": [LightningEnvironment()]}
    os.environ.pop("PL_GLOBAL_SEED", None)  # DDP would seed again, which one device does not.
    strategy = DDPStrategy(
        cluster_environment=TorchElasticEnvironment(),
        find_unused_parameters=True,  # A stage may train only some parts.
        broadcast_buffers=False,  # Banks agree by themselves, and are large.
    )
    on_node = int(os.environ["LOCAL_WORLD_SIZE"])
    return {
        "strategy": strategy,
        "devices": on_node,
        "num_nodes": ranks() // on_node,
        "use_distributed_sampler": False,
    }


class Pace(Callback):
    """Reports progress, and times the steps that follow the first chunk."""

    def __init__(self, report: Report, fits: int) -> None:
        self.report, self.fits = report, fits
        self.fit = -1
        self.trained = False
        self.steps = 0
        self.start = 0.0
        self.ms_per_step: float | None = None

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, chunk: Chunk, index: int
    ) -> None:
        self.fit += index == 0
        if index == 0 or not self.trained:  # A resumed run passes over its first chunks.
            self.trained, self.steps, self.start = bool(outputs), 0, time.perf_counter()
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
