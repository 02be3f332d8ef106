"""Refuse data and checkpoints that are not what a method was built for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.loading.task_data import TaskData
from shiftbench.datamodules.task import ROLES, Task, Track
from shiftbench.methods.base.construction import task_from_state

ADVICE = "Build it with `from_datamodule` on this data."
OF_THE_OPTIMISER = ("optimizer", "lr", "backbone_factor", "momentum", "nesterov", "weight_decay")


def check_classes(name: str, built_for: Task, task: Task) -> None:
    """A method that was given only the number of classes takes any names."""
    numbered = tuple(str(label) for label in range(len(task.classes)))
    if built_for.classes not in (task.classes, numbered):
        raise InputError(f"{name} was built for other classes than those of this data. {ADVICE}")


def check_inputs(name: str, track: Track, width: int, backbone: str | None, data: TaskData) -> None:
    """A method that was built without a DataModule takes the inputs of any backbone."""
    if track != data.track or (track == "frozen" and width != data.width):
        raise InputError(
            f"{name} was built for the {track} track and {width} features, and the data is for "
            f"the {data.track} track and {data.width}. {ADVICE}"
        )
    if backbone not in (None, data.backbone):
        raise InputError(
            f"{name} was built for the backbone {backbone}, and the data is for {data.backbone}. "
            f"{ADVICE}"
        )


def check_target_size(name: str, built_for: Task, task: Task) -> None:
    if len(built_for.target) not in (0, len(task.target)):
        raise InputError(
            f"{name} was built for {len(built_for.target)} target images, and the data has "
            f"{len(task.target)}. {ADVICE}"
        )


def check_resuming(
    name: str, saved: Mapping[str, Any], hparams: Mapping[str, Any], task: Task
) -> None:
    """Refuse a checkpoint of other images, or one whose optimiser would undo an option."""
    advice = "To start from its weights, use `load_from_checkpoint` in place of `ckpt_path`."
    before = task_from_state(saved["task"])
    if any(not np.array_equal(before[role].images, task[role].images) for role in ROLES):
        raise InputError(f"This checkpoint of {name} is from other images. {advice}")
    for option in OF_THE_OPTIMISER:
        if saved[option] != hparams[option]:
            raise InputError(
                f"This checkpoint's optimiser has {option}={saved[option]}, and {name} has "
                f"{hparams[option]}. {advice}"
            )
