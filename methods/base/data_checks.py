"""Refuse data that is not what a method was built for."""

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.task import Task, Track
from shiftbench.datamodules.task_module import TaskDataModule

ADVICE = "Build it with `from_datamodule` on this data."


def check_classes(name: str, built_for: Task, task: Task) -> None:
    """A method that was given only the number of classes takes any names."""
    numbered = tuple(str(label) for label in range(len(task.classes)))
    if built_for.classes not in (task.classes, numbered):
        raise InputError(f"{name} was built for other classes than those of this data. {ADVICE}")


def check_sizes(name: str, built_for: Task, track: Track, width: int, data: TaskDataModule) -> None:
    """A method with a backbone takes any images, whichever backbone they were resized for."""
    if track != data.track or (track == "frozen" and width != data.in_features):
        raise InputError(
            f"{name} was built for the {track} track and {width} features, and the data is for "
            f"the {data.track} track and {data.in_features}. {ADVICE}"
        )
    if len(built_for.target) not in (0, len(data.task.target)):
        raise InputError(
            f"{name} was built for {len(built_for.target)} target images, and the data has "
            f"{len(data.task.target)}. {ADVICE}"
        )
