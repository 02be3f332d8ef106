"""The base of methods that are trained by gradient steps."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from shiftbench.datamodules.loading.batch import Batch
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import ROLES, Role, Track
from shiftbench.methods.base.attributes import get_attributes, set_attributes
from shiftbench.methods.base.method import Method
from shiftbench.methods.base.random_state import isolated_generators
from shiftbench.methods.base.schedule import share_out
from shiftbench.methods.base.stage import Stage
from shiftbench.methods.base.training import StagedTraining
from shiftbench.methods.catalogue.recipe import FROZEN, Recipe
from shiftbench.methods.catalogue.spec import QUICK_DIVISOR, field_types
from shiftbench.methods.nn.encoders import Adapter, Backbone
from shiftbench.methods.nn.entropy import reject_by_entropy
from shiftbench.methods.nn.heads import CosineHead
from shiftbench.methods.nn.modes import evaluating


class GradientMethod(StagedTraining):
    """A method that minimises the sum of its `losses`.

    By default it has a cosine head and one stage, and rejects by entropy. Its arguments are those
    of `Method` and of `StagedTraining`. The option `steps` is the length of all stages together.
    """

    finetune_recipe: ClassVar[Recipe] = Recipe()
    frozen_recipe: ClassVar[Recipe] = FROZEN
    domains: ClassVar[tuple[Role, ...]] = ROLES
    """The domains that a batch is drawn from."""
    joint_pass: ClassVar[bool] = False
    """Whether both domains pass through the encoder as one batch, so that BatchNorm mixes them."""

    @dataclass(frozen=True)
    class Config(Method.Config):
        adapter: bool = False
        """On frozen features, train a linear map above them that starts as the identity."""

    config: Config

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        fields = {name for base in cls.Config.__mro__ for name in vars(base)}
        fields |= getattr(cls.Config, "__dataclass_fields__", {}).keys()
        if clashing := sorted(fields & field_types(Recipe).keys()):
            raise TypeError(
                f"The Config of {cls.__name__} has `{clashing[0]}`, which would hide the Recipe's "
                "field of that name. Rename it, or set it in `frozen_recipe` and `finetune_recipe`."
            )

    # What a method writes

    def build(self) -> None:
        """Make the layers above the encoder."""
        self.head: nn.Module = CosineHead(self.embedding_width(), len(self.task.classes))

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted terms of the objective, by name. Their sum is minimised."""

    def stages(self) -> Sequence[Stage]:
        """Return the phases of training. A budget shortens or lengthens them all in proportion."""
        return [self.stage(self.losses)]

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the [B, K] logits of a batch of features or images."""
        return self.head(self.neck(self.encoder(inputs)))

    def decide(self, features: Tensor, role: Role) -> Predictions:
        """Predict all the images of a domain at once, from their [N, D] features."""
        return Predictions.join([reject_by_entropy(self.head(x)) for x in features.split(4096)])

    # What a method calls

    def embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the [B, D] features of the source and of the target."""
        if self.joint_pass:
            both = self.neck(self.encoder(torch.cat([batch.source, batch.target])))
            return both[: len(batch.source)], both[len(batch.source) :]
        return self.neck(self.encoder(batch.source)), self.neck(self.encoder(batch.target))

    def embedding_width(self) -> int:
        """Return the length of the features that leave the neck."""
        with evaluating(self.neck):
            return self.neck(torch.zeros(2, self.encoder.width)).shape[1]

    def features(self, role: Role) -> Tensor:
        return self.neck(super().features(role))

    def stage(
        self,
        losses: Callable[[Batch], dict[str, Tensor]],
        recipe: Recipe | None = None,
        trains: Mapping[nn.Module, float] | None = None,
    ) -> Stage:
        """Return a stage as the class describes it. Change the rest with `dataclasses.replace`."""
        recipe = recipe or self.recipe
        trains = trains or {self: 1.0, self.encoder: recipe.backbone_factor}
        return Stage(
            losses, recipe, trains, domains=self.domains, source_unknowns=self.source_unknowns
        )

    def train(self, mode: bool = True) -> Self:
        """Set the mode, but leave the parts that `build` put in evaluation mode as they are."""
        super().train(mode)
        for part in self._kept_in_eval:
            part.training = False
        return self

    # What the base classes call

    _kept_in_eval: Sequence[nn.Module] = ()

    @classmethod
    def _recipes(cls) -> dict[Track, Recipe]:
        return {"frozen": cls.frozen_recipe, "finetune": cls.finetune_recipe}

    def _initialise(self, options: Mapping[str, Any]) -> None:
        self.recipe = Recipe(**{name: options[name] for name in field_types(Recipe)})
        if self.config.adapter and self.track == "frozen":
            self.encoder = Adapter(self.encoder)
        self.neck: nn.Module = nn.Identity()
        """Layers that `build` may put between the encoder and everything else."""
        self.build()
        self._kept_in_eval = [part for part in self.modules() if not part.training]

    def _take_changed(self, hparams: Mapping[str, Any]) -> None:
        """The recipe follows the hyperparameters, which is how Lightning's Tuner sets `lr`."""
        of_recipe = hparams.keys() & field_types(Recipe).keys()
        super()._take_changed({name: hparams[name] for name in hparams.keys() - of_recipe})
        spec = self.spec()
        self.recipe = replace(self.recipe, **{n: spec.validate(n, hparams[n]) for n in of_recipe})

    def _budgeted_stages(self) -> Sequence[Stage]:
        stages = self.stages()
        if _total_steps(stages) == self.recipe.steps:
            return stages
        if self.hparams["steps"] is not None:
            return share_out(stages, self.recipe.steps)
        if self.hparams["budget"] == "quick":
            tenth = math.ceil(self._steps_in_paper() / QUICK_DIVISOR)
            return share_out(stages, max(tenth, len(stages)))
        return stages

    def _steps_in_paper(self) -> int:
        """Build the method again without a budget, as its stages may ignore `recipe.steps`."""
        arguments: dict[str, Any] = dict(self.hparams)
        arguments |= {"budget": "paper", "task": self.task, "pretrained": False}
        if isinstance(self.encoder, Backbone) and "backbone" not in arguments:
            arguments["backbone"] = self.encoder.network
        with isolated_generators(self.device):
            method = type(self)(**arguments).to(self.device)
            method._data = self._data
            return _total_steps(method.stages())

    def _predict_task(self) -> Predictions:
        """`decide` may draw random numbers or keep notes, yet a second call gives the same."""
        parts, attributes = [], get_attributes(self)
        del attributes[""]["details"]
        with isolated_generators(self.device):
            for role in self.task.scored:
                predictions = self.decide(self.features(role), role)
                predictions.check(len(self.task[role]), len(self.task.classes))
                parts.append(predictions.select(torch.from_numpy(self.task[role].unlabelled)))
        set_attributes(self, attributes)
        return Predictions.join(parts)

    def _predict_inputs(self, inputs: Tensor) -> Predictions:
        return self.decide(self.neck(self.encoder(inputs)), "target")


def _total_steps(stages: Sequence[Stage]) -> int:
    return sum(stage.recipe.steps for stage in stages)
