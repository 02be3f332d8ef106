"""The optimiser steps of one stage."""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.optim import Optimizer

from datamodules.module import Chunk
from methods.core.capture import can_capture, capture
from methods.core.stage import Stage
from methods.parts.ranks import average_statistics, ranks
from methods.parts.stateful import Stateful

if TYPE_CHECKING:
    from methods.core.gradient import GradientMethod


class Loop:
    """Takes the same step eagerly or as a CUDA graph: all that varies is in fixed tensors."""

    def __init__(
        self, method: "GradientMethod", stage: Stage, optimizer: Optimizer, first: Chunk
    ) -> None:
        self.method, self.stage, self.optimizer = method, stage, optimizer
        self.source, self.target = first.source[0].clone(), first.target[0].clone()
        self.count = torch.zeros((), device=method.device)
        self.stateful = [part for part in method.modules() if isinstance(part, Stateful)]

        method.zero_grad()
        method.requires_grad_(False)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.requires_grad_()
        self._evaluate(stage.refresh if first.steps.start == 0 else None)

        self.step: Callable[[], dict[str, Tensor]] = self._step
        self.backward = method.manual_backward if ranks() > 1 else Tensor.backward
        wanted = method.capturable and not method.eager and ranks() == 1
        self.captured = wanted and can_capture(method.device)
        if self.captured:
            method.data.fetch(first, first.steps.start)
            # Compiling pays only once the launches are gone, and a replay does not need it.
            with method.encoder.compiled():
                self.step = capture(
                    self._step, [*method.parameters(), *method.buffers()], optimizer
                )

    def run(self, chunk: Chunk) -> dict[str, Tensor]:
        """Take a chunk's steps, and return the losses of the last."""
        every = self.stage.refresh_every
        for step, source, target in zip(chunk.steps, chunk.source, chunk.target, strict=True):
            if every and step and step % every == 0:
                self._evaluate(self.stage.refresh)
            self.method.data.fetch(chunk, step)
            self.source.copy_(source)
            self.target.copy_(target)
            self.count.fill_(step)
            factor = self.stage.recipe.factor(step)
            for group in self.optimizer.param_groups:
                group["lr"].fill_(factor * group["initial_lr"])
            losses = self.step()
        if diverged := [name for name, loss in losses.items() if not loss.isfinite()]:
            raise FloatingPointError(f"The loss {diverged[0]!r} is not finite at step {step}.")
        average_statistics(self.method.encoder)
        if chunk.steps.stop == self.stage.recipe.steps:
            self._evaluate(self.stage.finish)
        return losses

    def _step(self) -> dict[str, Tensor]:
        batch = self.method.data.batch(self.source, self.target, self.count)
        with torch.no_grad():
            self.method.before_step(batch)
        self.optimizer.zero_grad()
        losses = self.stage.losses(batch)
        self.backward(reduce(torch.add, losses.values()))
        self.optimizer.step()
        with torch.no_grad():
            for part in self.stateful:
                part.after_step()
            self.method.after_step(batch)
        return {name: loss.detach() for name, loss in losses.items()}

    def _evaluate(self, work: Callable[[], None] | None) -> None:
        if work:
            average_statistics(self.method.encoder)
            self.method.eval()
            with torch.no_grad():
                work()
        self.method.train()
