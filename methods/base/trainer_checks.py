"""Refuse the Trainer's options that would fail or spoil a method's result, with the reason."""

import math
from collections.abc import Sequence

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import (
    LearningRateFinder,
    StochasticWeightAveraging,
    WeightAveraging,
)
from torch.nn.parallel import DistributedDataParallel

from shiftbench.datamodules.errors import InputError
from shiftbench.methods.base.stage import Stage


def check_for_solver(trainer: Trainer, name: str) -> None:
    options = _gradient_options(trainer) | {
        "WeightAveraging": _averages_weights(trainer),
        "several devices": trainer.world_size > 1,
    }
    if used := [option for option, is_used in options.items() if is_used]:
        raise InputError(
            f"{name} is a solver: it fits whole feature matrices at once, with no gradient steps "
            f"and no weights. So it cannot use {used[0]}."
        )


def check_for_fast_loop(trainer: Trainer) -> None:
    options = _gradient_options(trainer) | {"precision": trainer.precision != "32-true"}
    if used := [option for option, is_used in options.items() if is_used]:
        raise InputError(
            f"With `steps_per_call` or `capture` a method steps its own optimiser, so the "
            f"Trainer's {used[0]} would have no effect. Drop one or the other."
        )


def check_for_stages(trainer: Trainer, name: str, stages: Sequence[Stage]) -> None:
    if _averages_weights(trainer) and (len(stages) > 1 or stages[0].finish):
        raise InputError(
            f"{name} trains in stages, and WeightAveraging would mix a part's trained weights with "
            "those from before its stage."
        )
    if len(stages) == 1:
        return
    if _has(trainer, LearningRateFinder):
        raise InputError(f"{name} has an optimiser for each stage, and `lr_find` takes only one.")
    if trainer.accumulate_grad_batches > 1 and trainer.limit_train_batches != 1.0:
        raise InputError(
            f"{name} trains in stages. With both accumulate_grad_batches and limit_train_batches, "
            "an epoch's last step may lack batches, and the stages would get each other's."
        )


def check_at_start(trainer: Trainer, name: str, stages: Sequence[Stage]) -> None:
    """These need the length of an epoch, and the strategy's wrapper round the method."""
    steps = sum(stage.recipe.steps for stage in stages)
    epochs = math.ceil(steps * trainer.accumulate_grad_batches / trainer.num_training_batches)
    if _has(trainer, StochasticWeightAveraging) and epochs < (trainer.max_epochs or 0):
        raise InputError(
            f"StochasticWeightAveraging takes effect at `max_epochs`, and {name} stops after "
            f"{epochs} epochs. Use WeightAveraging, or lower `max_epochs`."
        )
    if len(stages) == 1:
        return
    wrapper = trainer.strategy.model
    if isinstance(wrapper, DistributedDataParallel) and not wrapper.find_unused_parameters:
        raise InputError(
            f"{name} trains other parameters in each stage, which DDP must be told. Use "
            'strategy="ddp_find_unused_parameters_true".'
        )


def _gradient_options(trainer: Trainer) -> dict[str, bool]:
    return {
        "gradient_clip_val": bool(trainer.gradient_clip_val),
        "accumulate_grad_batches": trainer.accumulate_grad_batches > 1,
    }


def _averages_weights(trainer: Trainer) -> bool:
    return _has(trainer, WeightAveraging) or _has(trainer, StochasticWeightAveraging)


def _has(trainer: Trainer, kind: type) -> bool:
    return any(isinstance(callback, kind) for callback in trainer.callbacks)  # type: ignore[attr-defined]
