"""Take a method through its stages, one optimiser step at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from pytorch_lightning import LightningModule
from torch import nn

from shiftbench.methods.base.stage import Stage
from shiftbench.methods.nn.distributed import average_statistics
from shiftbench.methods.nn.modes import evaluating


class Schedule:
    """A method's stages during one fit. The Trainer's `global_step` says where training is."""

    def __init__(self, method: LightningModule, stages: Sequence[Stage]) -> None:
        self.method = method
        with evaluating(method):
            self.stages = [
                replace(stage, pairs=stage.find_pairs()) if stage.find_pairs else stage
                for stage in stages
            ]
        *self.starts, self.total_steps = accumulate((s.recipe.steps for s in stages), initial=0)
        self.index = 0
        """The stage whose optimiser the Trainer has."""
        self._paused: list[nn.Parameter] = []
        self._refreshed_at: int | None = None

    @property
    def stage(self) -> Stage:
        return self.stages[self.index]

    @property
    def step(self) -> int:
        """The optimiser steps that have been taken in the present stage."""
        return self.method.global_step - self.starts[self.index]

    def lr_factor(self, step: int) -> float:
        """Return the factor of the learning rates at a step of the stage, or at the nearest one."""
        recipe = self.stage.recipe
        return recipe.factor(min(max(step, 0), recipe.steps - 1))

    def advance(self) -> bool:
        """Go on to the next stage if this one is over, and return whether that happened."""
        before = self.index
        while self.index + 1 < len(self.stages) and self.step >= self.stage.recipe.steps:
            self.index += 1
        return self.index != before

    def train_only(self, stages: Iterable[Stage]) -> None:
        """Freeze what these stages do not train. What the method itself froze stays frozen."""
        self.release()
        trained = {parameter for stage in stages for parameter in stage.lr_shares()}
        self._paused = [p for p in self.method.parameters() if p.requires_grad and p not in trained]
        for parameter in self._paused:
            parameter.requires_grad_(False)

    def release(self) -> None:
        """Undo `train_only`."""
        for parameter in self._paused:
            parameter.requires_grad_(True)
        self._paused = []
        self.method.zero_grad()

    def refresh(self, step: int) -> None:
        """Call the stage's `refresh`, if it is due before this step of the stage."""
        every = self.stage.refresh_every
        is_due = step == 0 or (every and step % every == 0)
        if is_due and self._refreshed_at != self.method.global_step:
            self._refreshed_at = self.method.global_step  # A step may have several batches.
            self._evaluate(self.stage.refresh)

    def finish(self, step: int) -> None:
        """Call the stage's `finish` if this step was its last, and stop after the last stage."""
        if step + 1 == self.stage.recipe.steps:
            self._evaluate(self.stage.finish)
        if self.starts[self.index] + step + 1 >= self.total_steps:
            self.method.trainer.should_stop = True

    def _evaluate(self, work: Callable[[], None] | None) -> None:
        if work:
            average_statistics(self.method)
            with evaluating(self.method):
                work()


def share_out(stages: Sequence[Stage], steps: int) -> list[Stage]:
    """Return the stages with this many steps in all, in proportion and with at least one each."""
    if steps < len(stages):
        raise ValueError(f"The method has {len(stages)} stages, and so needs as many steps.")
    lengths = [stage.recipe.steps for stage in stages]
    ends = [0]
    for number, done in enumerate(accumulate(lengths), 1):
        latest = steps - (len(stages) - number)
        ends.append(min(max(round(done * steps / sum(lengths)), ends[-1] + 1), latest))
    return [
        replace(stage, recipe=replace(stage.recipe, steps=stop - start))
        for stage, (start, stop) in zip(stages, pairwise(ends), strict=True)
    ]
