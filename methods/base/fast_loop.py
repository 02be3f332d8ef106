"""Take several optimiser steps in one call of `training_step`, eagerly or as a CUDA graph.

Lightning's own work for a batch takes about as long as a whole step on frozen features.
"""

from collections.abc import Callable
from functools import reduce

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from shiftbench.datamodules.loading.batch import Batch, MultiStepBatch
from shiftbench.datamodules.loading.task_data import TaskData
from shiftbench.methods.base.capture import capture
from shiftbench.methods.base.schedule import Schedule
from shiftbench.methods.nn.distributed import world_size

Losses = dict[str, Tensor]


class FastLoop:
    """The steps of one stage. All that varies between them is in fixed tensors.

    Args:
        schedule: The method's stages.
        data: The inputs from which batches are gathered.
        first: The first batches that the loop is to run, which give the shapes.
        compute_losses: Returns the loss terms of a batch.
        after_step: Does the work that follows the optimiser's step.
    """

    def __init__(
        self,
        schedule: Schedule,
        data: TaskData,
        first: MultiStepBatch,
        compute_losses: Callable[[Batch], Losses],
        after_step: Callable[[Batch], None],
    ) -> None:
        method = schedule.method
        self.schedule = schedule
        self.data = data
        self.compute_losses = compute_losses
        self.after_step = after_step
        self.optimizer = method.trainer.optimizers[0]
        self.scheduler: LRScheduler = method.trainer.lr_scheduler_configs[0].scheduler
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.backward = method.manual_backward if world_size() > 1 else Tensor.backward
        self.source = first.source[0].to(data.device, copy=True)
        self.target = first.target[0].to(data.device, copy=True)
        self.count = torch.zeros((), device=method.device)
        self.step: Callable[[], Losses] = self._step

    def capture(self, first: MultiStepBatch) -> None:
        """Record the step as a CUDA graph, which every later step replays."""
        method = self.schedule.method
        self.data.fetch(first, 0)
        self.step = capture(self._step, [*method.parameters(), *method.buffers()], self.optimizer)

    def run(self, batches: MultiStepBatch) -> Losses:
        """Take a step for each of the batches, and return the losses of the last."""
        for number, step in enumerate(batches.steps):
            self.schedule.refresh(step)
            self.data.fetch(batches, number)
            self.source.copy_(batches.source[number])
            self.target.copy_(batches.target[number])
            self.count.fill_(step)
            self._set_learning_rates(self.schedule.lr_factor(step))
            losses = self.step()
            count_optimizer_step(self.schedule.method)
        self.scheduler.step()  # It goes by the step, and so catches up.
        return losses

    def _set_learning_rates(self, factor: float) -> None:
        """Do what the scheduler would, which takes a twentieth of a step on frozen features."""
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["initial_lr"] * factor)
            else:
                group["lr"] = group["initial_lr"] * factor

    def _step(self) -> Losses:
        batch = self.data.gather_batch(self.source, self.target, self.count)
        if self.data.device != self.count.device:
            batch = batch.map(lambda tensor: tensor.to(self.count.device))
        for parameter in self.parameters:  # `zero_grad` takes as long as the scheduler.
            parameter.grad = None
        losses = self.compute_losses(batch)
        self.backward(reduce(torch.add, losses.values()))
        self.optimizer.step()
        self.after_step(batch)
        return {name: loss.detach() for name, loss in losses.items()}


def count_optimizer_step(method: LightningModule) -> None:
    """Raise `global_step` for a step that did not go through Lightning's optimiser wrapper."""
    progress = method.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
    progress.increment_ready()
    progress.increment_completed()
