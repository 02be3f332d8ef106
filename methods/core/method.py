"""The contract that every method keeps."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from datamodules.module import TaskDataModule
from datamodules.sampling import Sampling
from datamodules.task import Role, Task
from methods.core.predictions import Predictions
from methods.parts.encoders import Encoder

Track: TypeAlias = Literal["frozen", "finetune"]


class Method(LightningModule, ABC):
    """Learns from a task's images and predicts the unlabelled ones.

    Write a method as a subclass of `GradientMethod` or of `Solver`.
    """

    name: ClassVar[str]
    """Lower case with hyphens. By default it is made from the name of the class."""
    version: ClassVar[int] = 1
    """Raise it with any change that alters results: it retires the committed records."""
    designed_for: ClassVar[tuple[str, ...]] = ()
    """The settings in which the method runs without being asked for by name."""
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """By benchmark, the options and recipe fields that the paper sets differently there."""
    source_unknowns: ClassVar[bool] = False
    """Whether the method is shown the source images that are labelled `UNKNOWN`."""
    two_way: ClassVar[bool] = False
    """Whether it predicts the source too. If not, a task that scores both is run once each way."""

    @dataclass(frozen=True)
    class Config:
        """The options that `--set` can change."""

    data: TaskDataModule
    captured = False
    """Whether training was replayed as a CUDA graph."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", cls.__name__)
            cls.name = words.lower()

    def __init__(self, task: Task, encoder: Encoder, config: Config | None = None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.task = task
        self.encoder = encoder
        self.config = config or self.Config()
        self.details: dict[str, str] = {}
        """Choices that the task decided, such as the final classifier. The record keeps them."""

    @classmethod
    def obstacle(cls, task: Task, track: Track) -> str | None:
        """Why the method cannot run on a task, if it cannot. The sweep then skips it."""
        return None

    @classmethod
    def needs_imagenet_head(cls, task: Task) -> bool:
        """If so, the sweep skips the method on a backbone that has none."""
        return False

    @classmethod
    def memory(cls, task: Task, config: Config, width: int) -> int:
        """The most bytes that a run needs, if they can be told in advance."""
        return 0

    @abstractmethod
    def samplings(self) -> Sequence[Sampling]:
        """How the batches of each stage of training are to be drawn."""

    @abstractmethod
    def decide(self, features: Tensor, role: Role) -> Predictions:
        """Predict all the images of a domain at once, from their [N, D] features."""

    def features(self, role: Role) -> Tensor:
        """[N, D] The encoder's present output for a whole domain, row by row."""
        return self.encoder.extract(self.data.inputs[role])

    def setup(self, stage: str) -> None:
        self.data = self.trainer.datamodule  # type: ignore[attr-defined]

    def predict_step(self, role: Role) -> Predictions:
        """The predictions for a domain's unlabelled images."""
        predictions = self.decide(self.features(role), role)
        predictions.check(len(self.task[role]), len(self.task.classes))
        if self.task.new_classes:  # Every class has a name, so there is nothing to reject.
            predictions = replace(predictions, rejected=torch.zeros_like(predictions.rejected))
        return predictions.select(torch.from_numpy(self.task[role].unlabelled))
