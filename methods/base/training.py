"""The Lightning hooks that train a method's stages."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar

import torch
from pytorch_lightning import Callback
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities import rank_zero_warn
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch.optim.lr_scheduler import LambdaLR

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.loading.batch import Batch, MultiStepBatch
from shiftbench.datamodules.loading.batch_plan import BatchPlan
from shiftbench.datamodules.task import ROLES, UNLABELLED
from shiftbench.methods.base import capture as cuda_graphs
from shiftbench.methods.base import trainer_checks
from shiftbench.methods.base.data_checks import check_resuming
from shiftbench.methods.base.fast_loop import FastLoop, Losses
from shiftbench.methods.base.method import Method
from shiftbench.methods.base.random_state import get_random_state, set_random_state
from shiftbench.methods.base.schedule import Schedule
from shiftbench.methods.base.stage import Stage
from shiftbench.methods.nn.distributed import all_gather_rows, average_statistics, world_size
from shiftbench.methods.nn.encoders import Backbone
from shiftbench.methods.nn.precision import MixedPrecision
from shiftbench.methods.nn.stateful import Stateful

STEP_HOOKS = (
    *("training_step", "backward", "optimizer_step", "optimizer_zero_grad", "lr_scheduler_step"),
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad"),
    *("on_train_batch_start", "on_train_batch_end", "on_train_epoch_start", "on_train_epoch_end"),
    *("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"),
    *("configure_optimizers", "configure_callbacks", "configure_gradient_clipping"),
)
"""The fast loop would pass over these, so a method that defines one takes Lightning's own path."""


class StagedTraining(Method):
    """Trains one stage after another with automatic optimisation, and then stops the Trainer.

    Args:
        steps_per_call: The most optimiser steps in one call of `training_step`. Above 1 the
            method steps its own optimiser, which is faster and gives the same result. It is
            ignored, as is `capture`, if the method defines one of `STEP_HOOKS`.
        capture: Whether a `capturable` method's step is replayed as a CUDA graph, on a single GPU
            with resident data.
        bf16: Whether a timm backbone and wide layers run in bf16 where the hardware has it, when
            the Trainer's precision is the default.
    """

    capturable: ClassVar[bool] = False
    """Whether the step may be replayed as a CUDA graph: it has static shapes, never reads a
    tensor's value in Python, and keeps what changes in parameters and buffers, written in place.
    """

    def __init__(
        self,
        *args: Any,
        steps_per_call: int = 1,
        capture: bool = False,
        bf16: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if steps_per_call < 1:
            raise InputError(f"steps_per_call must be at least 1, not {steps_per_call}.")
        has_own_hooks = any(
            getattr(type(self), hook) is not getattr(StagedTraining, hook) for hook in STEP_HOOKS
        )
        self.automatic_optimization = has_own_hooks or (steps_per_call == 1 and not capture)
        self.captured = False
        """Whether training was replayed as a CUDA graph."""
        self._steps_per_call = steps_per_call
        self._capture = capture
        self._schedule: Schedule | None = None
        self._fast_loop: FastLoop | None = None
        self._has_own_batches = False
        self._hooks_called: set[str] = set()
        self._saved_random_state: dict[str, Any] | None = None
        if not bf16:
            self.hparams["bf16"] = False
            for part in self.modules():
                if isinstance(part, MixedPrecision | Backbone):
                    part.bf16 = False

    def before_step(self, batch: Batch) -> None:
        """Do work outside autograd, before the losses of each batch."""

    def after_step(self, batch: Batch) -> None:
        """Do work outside autograd, after each optimiser step. It gets the step's last batch."""

    @property
    def stage_schedule(self) -> Schedule:
        """The stages as the budget left them, and the present one. It exists during a fit."""
        if self._schedule is None:
            raise RuntimeError(
                f"{self.name} has its stages only during a fit. If it defines `setup`, that must "
                "call `super().setup(stage)`."
            )
        return self._schedule

    @property
    def has_own_batches(self) -> bool:
        """Whether the batches are rows of `self.data`, drawn as `batch_plan` says."""
        return self._has_own_batches

    def batch_plan(self) -> BatchPlan:
        """Return how each stage's batches are to be drawn. Our DataModules ask for it."""
        self._has_own_batches = True
        stages = [(stage.recipe, stage) for stage in self.stage_schedule.stages]
        return BatchPlan(stages, None if self.automatic_optimization else self._steps_per_call)

    @abstractmethod
    def _budgeted_stages(self) -> Sequence[Stage]: ...

    # What Lightning calls

    def configure_callbacks(self) -> list[Callback]:
        """Add none. This is the only hook before Lightning's own, less telling, refusals."""
        if self.trainer.state.fn == TrainerFn.FITTING and not self.automatic_optimization:
            trainer_checks.check_for_fast_loop(self.trainer)
        return []

    def setup(self, stage: str) -> None:
        """Make the stages. A checkpoint is loaded later, so they are the same when resuming."""
        super().setup(stage)
        if stage != TrainerFn.FITTING:
            return
        self._end_fit()
        self._has_own_batches = False
        self._saved_random_state = None
        device = self.trainer.strategy.root_device
        if world_size() > 1 and device.type == "cuda" and isinstance(self.encoder, Backbone):
            self.encoder.synchronise_batch_norm()
        self.to(device)
        self._hooks_called.clear()
        self._stateful = [part for part in self.modules() if isinstance(part, Stateful)]
        stages = self._budgeted_stages()
        trainer_checks.check_for_stages(self.trainer, self.name, stages)
        self._schedule = Schedule(self, stages)
        self.stage_schedule.train_only(
            self.stage_schedule.stages
        )  # DDP then waits for no other parameter.

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return the optimiser and the scheduler of the present stage."""
        schedule = self.stage_schedule
        schedule.train_only([schedule.stage])
        self._fast_loop = None
        # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        optimizer = schedule.stage.optimizer(fused=not self.trainer.gradient_clip_val)
        scheduler = LambdaLR(optimizer, lambda _: schedule.lr_factor(schedule.step))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_train_start(self) -> None:
        self._hooks_called.add("on_train_start")
        trainer_checks.check_at_start(self.trainer, self.name, self.stage_schedule.stages)
        draws_pairs = any(stage.pairs is not None for stage in self.stage_schedule.stages)
        if not self._has_own_batches and (draws_pairs or self.requirements.whole_domains):
            raise self._needs_our_data()
        if not self._has_own_batches and not self.automatic_optimization:
            raise InputError("`steps_per_call` and `capture` need one of shiftbench's DataModules.")
        if self._saved_random_state is not None:
            set_random_state(self._saved_random_state, self.device)
        if self.global_step >= self.stage_schedule.total_steps:
            self.trainer.should_stop = True

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._hooks_called.add("on_train_batch_start")
        self._batch = batch
        if self.stage_schedule.advance():
            self.trainer.strategy.setup_optimizers(self.trainer)
        self.stage_schedule.refresh(self.stage_schedule.step)

    def training_step(self, batch: Batch | MultiStepBatch, batch_idx: int = 0) -> dict[str, Any]:
        """Return a dict with the `loss`, and with its terms as `losses`."""
        if missed := {"on_train_start", "on_train_batch_start"} - self._hooks_called:
            raise InputError(f"{self.name}'s `{min(missed)}` must call that of `super()`.")
        if isinstance(batch, MultiStepBatch):
            losses = self._loop_for(batch).run(batch)
            step = batch.steps[-1]
        else:
            self._batch = self._complete(batch)
            losses = self._compute_losses(self._batch)
            step = self.stage_schedule.step
        loss = reduce(torch.add, losses.values())
        if not loss.isfinite():
            name = next((name for name, term in losses.items() if not term.isfinite()), "sum")
            raise FloatingPointError(f"The loss {name!r} is not finite at step {step}.")
        terms = {name: term.detach() for name, term in losses.items()}
        self.log("loss", loss.detach(), prog_bar=True, batch_size=1)
        self.log_dict({f"loss/{name}": term for name, term in terms.items()}, batch_size=1)
        if isinstance(batch, MultiStepBatch):
            self._end_steps(step)
        return {"loss": loss, "losses": terms}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """Step, and update banks and prototypes before any callback can save or average them."""
        super().optimizer_step(*args, **kwargs)
        self._after_step(self._batch)
        self._end_steps(self.stage_schedule.step)

    def on_train_end(self) -> None:
        schedule = self.stage_schedule
        if len(schedule.stages) > 1 and self.global_step < schedule.total_steps:
            rank_zero_warn(
                f"{self.name} was stopped in stage {schedule.index + 1} of {len(schedule.stages)}, "
                "so parts of it may be untrained. Its option `steps` shortens every stage."
            )

    def teardown(self, stage: str) -> None:
        self._end_fit()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["stage"] = self._schedule.index if self._schedule else self._last_stage
        checkpoint["random_state"] = get_random_state(self.trainer.strategy.root_device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._schedule is not None:
            saved = checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY]
            check_resuming(self.name, saved, self.hparams, self.task)
            self._schedule.index = checkpoint["stage"]
            self._saved_random_state = checkpoint["random_state"]

    # One step, whether Lightning or the fast loop takes it

    _last_stage = 0

    def _compute_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            self.before_step(batch)
        return self.stage_schedule.stage.losses(batch)

    def _after_step(self, batch: Batch) -> None:
        with torch.no_grad():
            for part in self._stateful:
                part.after_step()
            self.after_step(batch)

    def _end_steps(self, last: int) -> None:
        average_statistics(self.encoder)
        self.stage_schedule.finish(last)

    def _complete(self, batch: object) -> Batch:
        """Return the batch with its step, and a user's own with what ours would have."""
        if not isinstance(batch, Batch):
            raise InputError(
                f"{self.name} trains on shiftbench.datamodules.Batch, and the DataLoader gave a "
                f"{type(batch).__name__}."
            )
        if not self._has_own_batches:
            batch = batch.map(all_gather_rows)  # Every rank needs the whole batch.
            if not len(batch.target_labels):
                batch.target_labels = batch.source_labels.new_full((len(batch.target),), UNLABELLED)
            for role in set(ROLES) - set(self.stage_schedule.stage.domains):
                for name in (role, f"{role}_labels", f"{role}_rows"):
                    setattr(batch, name, getattr(batch, name)[:0])
        return replace(
            batch, step=torch.full((), float(self.stage_schedule.step), device=self.device)
        )

    def _loop_for(self, first: MultiStepBatch) -> FastLoop:
        if self._fast_loop is not None:
            return self._fast_loop
        loop = FastLoop(
            self.stage_schedule, self.data, first, self._compute_losses, self._after_step
        )
        possible = self.capturable and world_size() == 1 and cuda_graphs.can_capture(self.device)
        self.captured = self._capture and possible
        if self.captured:
            if self.data.device != self.device:
                raise InputError("`capture` needs the data on the GPU. Give it resident=True.")
            # Compiling pays only once the launches are gone, and a replay does not need it.
            with self.encoder.compiled():
                loop.capture(first)
        self._fast_loop = loop
        return loop

    def _end_fit(self) -> None:
        """Unfreeze what only a stage froze, and free the last batch and the CUDA graph."""
        if self._schedule is not None:
            self._last_stage = self._schedule.index
            self._schedule.release()
        self._schedule = None
        self._fast_loop = None
        vars(self).pop("_batch", None)
