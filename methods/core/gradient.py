"""The base of methods that are trained by gradient steps."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from datamodules.module import Batch, Chunk
from datamodules.sampling import Sampling
from datamodules.task import ROLES, Role, Task
from methods.core.loop import Loop
from methods.core.method import Method
from methods.core.predictions import Predictions
from methods.core.recipe import FROZEN, Recipe
from methods.core.stage import Stage
from methods.parts.encoders import Adapter, Backbone, Encoder
from methods.parts.entropy import reject_by_entropy
from methods.parts.heads import CosineHead
from methods.parts.ranks import ranks


class GradientMethod(Method):
    """Write `losses`. By default there is a cosine head, one stage and rejection by entropy."""

    finetune_recipe: ClassVar[Recipe] = Recipe()
    frozen_recipe: ClassVar[Recipe] = FROZEN
    domains: ClassVar[tuple[Role, ...]] = ROLES
    """The domains that a batch is drawn from."""
    joint_pass: ClassVar[bool] = False
    """Pass both domains through the encoder as one batch, so that BatchNorm mixes them."""
    capturable: ClassVar[bool] = False
    """Whether the step may be replayed as a CUDA graph: it has static shapes, never reads a
    tensor's value in Python, and keeps what changes in parameters and buffers, written in place.
    """

    @dataclass(frozen=True)
    class Config(Method.Config):
        adapter: bool = False
        """On frozen features, train a linear map above them that starts as the identity."""

    config: Config

    def __init__(
        self,
        task: Task,
        encoder: Encoder,
        config: Config | None = None,
        recipe: Recipe | None = None,
        eager: bool = False,
    ) -> None:
        super().__init__(task, encoder, config)
        self.recipe = recipe or (self.frozen_recipe if encoder.fixed else self.finetune_recipe)
        self.eager = eager
        if self.config.adapter and encoder.fixed:
            self.encoder = Adapter(encoder)
        self.loop: Loop | None = None
        self.resume_at = (0, 0)
        """The stage and the step up to which a checkpoint has done the work."""
        self.neck: nn.Module = nn.Identity()
        """Layers that `build` may put between the encoder and everything else."""
        self.build()

    # What a method writes

    def build(self) -> None:
        """Make the layers above the encoder."""
        self.head: nn.Module = CosineHead(self.encoder.width, len(self.task.classes))

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The weighted terms of the objective, by name. Their sum is minimised."""

    def stages(self) -> Sequence[Stage]:
        """The phases of training, asked for once the method and its data are on the device."""
        return [self.stage(self.losses)]

    def before_step(self, batch: Batch) -> None:
        """Work outside autograd that is part of every step."""

    def after_step(self, batch: Batch) -> None:
        """The same, after the optimiser has stepped."""

    def decide(self, features: Tensor, role: Role) -> Predictions:
        return Predictions.join([reject_by_entropy(self.head(x)) for x in features.split(4096)])

    # What a method calls

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The [B, D] features of the source and of the target."""
        if self.joint_pass:
            both = self.neck(self.encoder(torch.cat([batch.source, batch.target])))
            return both[: len(batch.source)], both[len(batch.source) :]
        return self.neck(self.encoder(batch.source)), self.neck(self.encoder(batch.target))

    def features(self, role: Role) -> Tensor:
        return self.neck(super().features(role))

    def stage(
        self,
        losses: Callable[[Batch], dict[str, Tensor]],
        recipe: Recipe | None = None,
        trains: Mapping[nn.Module, float] | None = None,
    ) -> Stage:
        """A stage as the class describes it. Change the rest with `dataclasses.replace`."""
        recipe = recipe or self.recipe
        trains = trains or {self: 1.0, self.encoder: recipe.backbone_factor}
        return Stage(losses, recipe, trains, self.domains, self.source_unknowns)

    # What Lightning calls

    def setup(self, stage: str) -> None:
        super().setup(stage)
        on_gpus = ranks() > 1 and self.trainer.strategy.root_device.type == "cuda"
        if stage == "fit" and on_gpus and isinstance(self.encoder, Backbone):
            self.encoder.synchronise_batch_norm()

    def configure_optimizers(self) -> list[Optimizer]:
        self._stages = self.stages()
        return [stage.optimizer(self.device) for stage in self._stages]

    def samplings(self) -> list[Sampling]:
        return [stage.sampling() for stage in self._stages]

    def training_step(self, chunk: Chunk) -> dict[str, Tensor] | None:
        if (chunk.stage, chunk.steps.start) < self.resume_at:
            return None
        if self.loop is None or chunk.steps.start == 0:
            stage, optimizer = self._stages[chunk.stage], self.trainer.optimizers[chunk.stage]
            self.loop = Loop(self, stage, optimizer, chunk)
            self.captured = self.loop.captured
        return self.loop.run(chunk)

    def on_train_end(self) -> None:
        self.loop = None  # Frees the graph and its memory.
        self.zero_grad()
