"""The callbacks by which the runner follows a fit."""

import time
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from shiftbench.benchmark.run import ReportProgress
from shiftbench.methods.base import GradientMethod


class Throughput(Callback):
    """Reports a run's progress, and times the steps that follow each fit's first call."""

    def __init__(self, report: ReportProgress, fits: int) -> None:
        self.report = report
        self.fits = fits
        self.finished_fits = 0
        self.ms_per_step: float | None = None
        self._first: tuple[int, float] | None = None

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step, now = trainer.global_step, time.perf_counter()
        if self._first is None:
            self._first = step, now
        else:
            self.ms_per_step = round(1000 * (now - self._first[1]) / (step - self._first[0]), 3)
        total = method.stage_schedule.total_steps if isinstance(method, GradientMethod) else 1
        self.report((self.finished_fits + step / total) / self.fits)

    def on_train_end(self, trainer: Trainer, method: LightningModule) -> None:
        self.finished_fits += 1
        self._first = None


class LossLogging(Callback):
    """Gives the loggers the losses of each call, and flushes them before a checkpoint is saved.

    The Trainer's own logging comes after its checkpoints, so a kill could lose a line in between.
    The loggers' step is counted through all of a run's fits.
    """

    def __init__(self) -> None:
        self.earlier_steps = 0

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(method, GradientMethod)
        line = {"target": method.task.target.domain, "stage": outputs["stage"]}
        line["stage_step"] = outputs["step"]
        line |= {f"loss/{name}": float(loss) for name, loss in outputs["losses"].items()}
        for logger in trainer.loggers:
            logger.log_metrics(line, self.earlier_steps + trainer.global_step)
            logger.save()

    def on_fit_end(self, trainer: Trainer, method: LightningModule) -> None:
        self.earlier_steps += trainer.global_step
