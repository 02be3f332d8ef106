"""The callbacks by which the runner follows a fit."""

import time
from typing import Any

import torch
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
    """Gives the loggers the losses at an interval of steps, and flushes them before a checkpoint.

    The Trainer's own logging comes after its checkpoints, so a kill could lose a line in between.
    The loggers' step is counted through all of a run's fits.
    """

    def __init__(self, interval: int) -> None:
        self.interval = interval
        self.earlier_steps = 0

    def on_train_batch_end(
        self, trainer: Trainer, method: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(method, GradientMethod)
        schedule = method.stage_schedule
        is_due = schedule.step % self.interval == 0 or schedule.step == schedule.stage.recipe.steps
        if method.automatic_optimization and not is_due:
            return
        line: dict[str, Any] = {"target": method.task.target.domain, "stage": schedule.index}
        line["stage_step"] = schedule.step
        # A method with a `training_step` of its own may return only its loss.
        losses = outputs.get("losses") or {"total": outputs.get("loss", torch.nan)}
        line |= {f"loss/{name}": float(loss) for name, loss in losses.items()}
        for logger in trainer.loggers:
            logger.log_metrics(line, self.earlier_steps + trainer.global_step)
            logger.save()

    def on_fit_end(self, trainer: Trainer, method: LightningModule) -> None:
        self.earlier_steps += trainer.global_step
