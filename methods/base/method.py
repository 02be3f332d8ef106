"""The LightningModule that every method is."""

import inspect
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.backbones import ModuleSpec
from shiftbench.datamodules.loading.batch import Batch
from shiftbench.datamodules.loading.loaders import ScoredImages
from shiftbench.datamodules.loading.task_data import TaskData
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import Role, Task, Track
from shiftbench.datamodules.task_module import TaskDataModule, training_datamodule
from shiftbench.methods.base import construction, hyperparameters
from shiftbench.methods.base.attributes import get_attributes, get_scalars, set_attributes
from shiftbench.methods.base.data_checks import check_classes, check_inputs, check_target_size
from shiftbench.methods.base.presets import make_preset
from shiftbench.methods.base.random_state import (
    get_random_state,
    isolated_generators,
    seed_generators,
    set_random_state,
)
from shiftbench.methods.catalogue.recipe import Recipe
from shiftbench.methods.catalogue.requirements import MemoryUse, Requirements
from shiftbench.methods.catalogue.spec import Budget, MethodSpec, field_types
from shiftbench.methods.nn.modes import evaluating


class Method(LightningModule, ABC):
    """Learns from a task's images and predicts the unlabelled ones.

    Write a method as a subclass of `GradientMethod` or of `Solver`. Build it with
    `from_datamodule`, or with these arguments for a DataLoader of your own.

    Args:
        classes: The number of source classes, or their names.
        in_features: The length of a feature vector.
        backbone: A timm tag or an `nn.Module` to train, in place of `in_features`.
        weights: A .safetensors file of the tag's weights.
        target_size: The number of target images, which a memory bank needs.
        seed: Seeds the first weights and the training. By default neither is seeded.
        budget: "quick" takes a tenth of the steps.
        options: Options by name, for those whose names are also among these arguments.
        more_options: Any field of the method's `Config` or `Recipe`.

    `from_datamodule` and a checkpoint supply the other arguments.
    """

    name: ClassVar[str]
    """Lower case with hyphens. By default it is made from the name of the class."""
    version: ClassVar[int] = 1
    """Raise it with any change that alters results: it retires the committed records."""
    designed_for: ClassVar[tuple[str, ...]] = ()
    """The settings in which the method runs without being asked for by name."""
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """By benchmark, the options and recipe fields that the paper sets differently there."""
    requirements: ClassVar[Requirements] = Requirements()
    memory_use: ClassVar[MemoryUse | None] = None
    source_unknowns: ClassVar[bool] = False
    """Whether the method is shown the source images that are labelled `UNKNOWN`."""
    two_way: ClassVar[bool] = False
    """Whether it predicts the source too. If not, a task that scores both is run once each way."""

    @dataclass(frozen=True)
    class Config:
        """The options that `--set` can change."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", cls.__name__)
            cls.name = words.lower()

    def __init__(
        self,
        classes: int | Sequence[str] | None = None,
        in_features: int | None = None,
        *,
        backbone: str | nn.Module | BackboneSpec | None = None,
        weights: str | Path | None = None,
        target_size: int | None = None,
        seed: int | None = None,
        budget: Budget = "paper",
        options: Mapping[str, Any] | None = None,
        task: Task | Mapping[str, Any] | None = None,
        track: Track | None = None,
        dataset: str = "",
        frozen_scale: int = 1,
        pretrained: bool = True,
        **more_options: Any,
    ) -> None:
        super().__init__()
        if task is None and self.requirements.whole_domains:
            raise self._needs_our_data()
        if task is None:
            task = construction.task_without_data(classes, target_size)
        self.task = task if isinstance(task, Task) else construction.task_from_state(task)
        self.track: Track = track or ("frozen" if backbone is None else "finetune")
        self.seed = seed or 0
        self.details: dict[str, str] = {}
        """Choices that the task decided, such as the final classifier. The record keeps them."""
        self.backbone_name: str | None = None
        """That of the DataModule that it was built for, if any."""
        self._data: TaskData | None = None
        self._predictions: Predictions | None = None

        given = {**(options or {}), **more_options}
        spec = self.spec()
        defaults = spec.defaults(self.track, dataset, frozen_scale, budget)
        values = hyperparameters.resolve(spec, defaults, given)
        self.config = self.Config(**{name: values[name] for name in field_types(self.Config)})
        backbone = construction.find_backbone(backbone, weights, pretrained)
        self.encoder = construction.make_encoder(self.track, in_features, backbone, pretrained)

        arguments: dict[str, Any] = {"in_features": self.encoder.width, "track": self.track}
        arguments |= {"seed": seed, "budget": budget}
        arguments |= {"dataset": dataset, "frozen_scale": frozen_scale}
        if isinstance(backbone, BackboneSpec) and not isinstance(backbone, ModuleSpec):
            arguments |= {"backbone": backbone.tag, "weights": backbone.file and str(backbone.file)}
        self._options = hyperparameters.of_options(type(self), spec, values, given)
        super().save_hyperparameters(arguments | self._options)

        self._first_random_state = None
        if seed is None:
            self._initialise(values)
        else:
            with isolated_generators():
                seed_generators(seed)
                self._initialise(values)
                self._first_random_state = get_random_state()
        self._constants = get_scalars(self)

    @classmethod
    def from_datamodule(cls, data: TaskDataModule, /, **options: Any) -> Self:
        """Return the method as `shiftbench bench` builds it for this data.

        Args:
            data: A setting's DataModule. It gives the task, the backbone and the seed.
            options: Any field of the method's `Config` or `Recipe`, or argument of its class.
        """
        task = data.task
        obstacle = cls.obstacle(task, data.track)
        obstacle = obstacle or cls.requirements.backbone_obstacle(
            task, data.backbone, data.in_features
        )
        if obstacle:
            raise InputError(f"{cls.name} cannot run on this data: {obstacle}.")
        data.setup()
        arguments: dict[str, Any] = {
            "task": task,
            "track": data.track,
            "in_features": data.in_features,
            "backbone": data.backbone,
            "seed": data.seed,
            "dataset": data.dataset,
            "frozen_scale": data.frozen_scale,
        }
        if data.batch_size and cls._recipes():
            options["batch_size"] = data.batch_size
        if "options" not in options:  # A name that the Config shares with an argument is its own.
            of_config = field_types(cls.Config).keys() & options.keys()
            options["options"] = {name: options.pop(name) for name in of_config}
        method = cls(**arguments | options)
        method._data, method.backbone_name = data.task_data, data.backbone.tag
        return method

    @classmethod
    def preset(cls, name: str, doc: str, /, **defaults: Any) -> type[Self]:
        """Return this method under another name, with other defaults for its `Config`.

        Assign it to the name in CamelCase. `designed_for` may be given too.
        """
        module = sys._getframe(1).f_globals["__name__"]
        return cast(type[Self], make_preset(cls, name, doc, module, defaults))

    @classmethod
    def spec(cls) -> MethodSpec:
        """Return what planning a run needs to know of the method."""
        if "__dataclass_fields__" not in vars(cls.Config):
            raise InputError(f"The Config of {cls.name} needs @dataclass(frozen=True).")
        has_own_obstacle = inspect.getattr_static(cls, "obstacle") is not vars(Method)["obstacle"]
        return MethodSpec(
            name=cls.name,
            module=cls.__module__,
            class_name=cls.__name__,
            summary=(inspect.getdoc(cls) or "").partition("\n")[0],
            version=cls.version,
            designed_for=tuple(cls.designed_for),
            requirements=cls.requirements,
            memory_use=cls.memory_use,
            config=dict(vars(cls.Config())),
            config_types=field_types(cls.Config),
            recipes=cls._recipes(),
            dataset_defaults=cls.dataset_defaults,
            own_obstacle=cls.obstacle if has_own_obstacle else None,
        )

    @classmethod
    def obstacle(cls, task: Task, track: Track) -> str | None:
        """Return the reason why the method cannot run on a task. A sweep then skips it."""
        return cls.requirements.obstacle(task, track)

    @property
    def data(self) -> TaskData:
        """The task's images. It tells neither the scored labels nor the setting."""
        if self._data is None:
            raise self._needs_our_data()
        return self._data

    def features(self, role: Role) -> Tensor:
        """Return the encoder's present [N, D] output for a whole domain, row by row."""
        dtype = cast(torch.dtype, self.dtype)
        return self.encoder.extract(self.data.inputs[role], self.device, dtype)

    def save_hyperparameters(self, *args: Any, **kwargs: Any) -> None:
        """Add a subclass's own arguments. The rest stay as they are, in their plain form."""
        ours = dict(self.hparams)
        kwargs.setdefault("frame", sys._getframe(1))
        super().save_hyperparameters(*args, **kwargs)
        for hparams in (self.hparams, cast(dict[str, Any], self._hparams_initial)):
            for name in inspect.signature(Method.__init__).parameters:
                hparams.pop(name, None)
            hparams.update(ours)

    # What Lightning calls

    def setup(self, stage: str) -> None:
        if stage != TrainerFn.FITTING:
            return
        if datamodule := training_datamodule(self.trainer):
            data = datamodule.task_data
            self._check_data(data)
            check_target_size(self.name, self.task, data.task)
            self.task, self._data = data.task, data
        options = {name: self.hparams[name] for name in self._options}
        if changed := {name: v for name, v in options.items() if v != self._options[name]}:
            self._take_changed(changed)
            self._options = options
        if self.trainer.global_step == 0:
            self._reseed()

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Log the metrics of all scored images at once, as a method may decide on them together."""
        images, _ = _scored_images(self.trainer.test_dataloaders, dataloader_idx)
        if images is None:
            raise InputError(
                "Testing needs one of shiftbench's DataModules. With labels of your own, give each "
                "batch of `Trainer.predict` to `shiftbench.HScore`."
            )
        if batch_idx == 0:
            scores = images.score(self._predict_all(images.data))
            self.log_dict(scores, batch_size=1, sync_dist=True)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Predictions:
        """Return the predictions for a batch of scored images, or for a batch of a user's own."""
        images, size = _scored_images(self.trainer.predict_dataloaders, dataloader_idx)
        if images is None:
            inputs = batch[0] if isinstance(batch, Sequence) else batch
            return self._predict_inputs(inputs.target if isinstance(inputs, Batch) else inputs)
        if batch_idx == 0 or self._predictions is None:
            self._predictions = self._predict_all(images.data).to(torch.device("cpu"))
        return self._predictions.select(batch_idx * size + torch.arange(len(batch)))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add all that the constructor needs, and the attributes that are not in `state_dict`."""
        task = construction.task_to_state(self.task)
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] |= {"task": task, "pretrained": False}
        checkpoint["attributes"] = get_attributes(self, unless=self._constants)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        set_attributes(self, self._constants)
        set_attributes(self, checkpoint["attributes"])

    # What the two kinds of method define

    @classmethod
    def _recipes(cls) -> dict[Track, Recipe]:
        return {}

    def _initialise(self, options: Mapping[str, Any]) -> None:
        """Finish the construction, with the generators seeded."""

    def _take_changed(self, hparams: Mapping[str, Any]) -> None:
        """Take the options that were changed in `hparams` since the method was built, or refuse."""
        if hparams:
            raise InputError(
                f"`hparams.{min(hparams)}` was changed after {self.name} was built with it. Give "
                "the value to `from_datamodule` or to `load_from_checkpoint`."
            )

    @abstractmethod
    def _predict_task(self) -> Predictions:
        """Return the predictions for the scored images of `self.data`."""

    @abstractmethod
    def _predict_inputs(self, inputs: Tensor) -> Predictions:
        """Return the predictions for a batch of features or images that are no part of a task."""

    # The rest

    def _reseed(self) -> None:
        """Set the generators as construction left them, whatever has drawn from them since."""
        if self._first_random_state is not None:
            torch.manual_seed(self.hparams["seed"])  # This seeds the GPUs too.
            set_random_state(self._first_random_state)

    def _check_data(self, data: TaskData) -> None:
        check_classes(self.name, self.task, data.task)
        check_inputs(self.name, self.track, self.encoder.width, self.backbone_name, data)

    def _predict_all(self, data: TaskData) -> Predictions:
        self._check_data(data)
        with self._using(data), evaluating(self), torch.autocast(self.device.type, enabled=False):
            predictions = self._predict_task()
        if data.task.new_classes:  # Every class has a name, so there is nothing to reject.
            return replace(predictions, rejected=torch.zeros_like(predictions.rejected))
        return predictions

    @contextmanager
    def _using(self, data: TaskData) -> Iterator[None]:
        before = self.task, self._data
        self.task, self._data = data.task, data
        try:
            yield
        finally:
            self.task, self._data = before

    def _needs_our_data(self) -> InputError:
        return InputError(
            f"{self.name} needs whole domains or its own sampler, which a DataLoader of batches "
            f"cannot give. Build it with {type(self).__name__}.from_datamodule(data), and give "
            "the Trainer that DataModule."
        )


def _scored_images(loaders: Any, index: int) -> tuple[ScoredImages | None, int]:
    """Return a DataLoader's dataset if it is a task's scored images, and its batch size."""
    loader = loaders[index] if isinstance(loaders, list | tuple) else loaders
    dataset = getattr(loader, "dataset", None)
    if not isinstance(dataset, ScoredImages):
        return None, 0
    return dataset, loader.batch_size or loader.batch_sampler.batch_size
