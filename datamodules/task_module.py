"""The LightningDataModule that serves a task, and scores predictions for it."""

from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from numpy.typing import ArrayLike
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.trainer.states import TrainerFn, TrainerStatus
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from shiftbench.datamodules.data_spec import DataSpec, missing_shards
from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.filling import fill_shards
from shiftbench.datamodules.features.sources import Pixels
from shiftbench.datamodules.loading.batch_plan import BatchPlan, HasBatchPlan
from shiftbench.datamodules.loading.inputs import Features, Images, Inputs
from shiftbench.datamodules.loading.loaders import ScoredImages, TrainLoader
from shiftbench.datamodules.loading.sampling import Sampling, Selection
from shiftbench.datamodules.loading.storage import Storage
from shiftbench.datamodules.loading.task_data import TaskData
from shiftbench.datamodules.loading.transformed import Transform, TransformedImages
from shiftbench.datamodules.scoring.metrics import score, score_labels
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import ROLES, Side, Task, Track

DEFAULT_PLAN = BatchPlan([(Sampling(batch_size=32, balanced=False), Selection())])
"""How batches are drawn for a module that has no `batch_plan`."""
TEST_BATCH_SIZE = 128
_OWNERS: "WeakKeyDictionary[TrainLoader, TaskDataModule]" = WeakKeyDictionary()
"""The DataModule of each training loader that was asked for outside a fit."""


class TaskDataModule(LightningDataModule):
    """Serves one task to any LightningModule. `OpenSet` and the other settings are subclasses.

    Args:
        spec: The task and the place of its inputs.
        batch_size: The number of images from each domain in a batch. By default it is that of the
            method's recipe, or 32 for any other module.
        num_workers: The number of worker processes of each DataLoader.
        transform: A torchvision transform of PIL images, in place of the random crop and flip.
        test_transform: The same for the images that are not augmented, such as the scored ones.
        resident: Whether the inputs are kept on the Trainer's device, and cropped there.
    """

    def __init__(
        self,
        spec: DataSpec | None,
        *,
        batch_size: int | None = None,
        num_workers: int = 0,
        transform: Transform | None = None,
        test_transform: Transform | None = None,
        resident: bool = False,
    ) -> None:
        super().__init__()
        if batch_size is not None and batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        if resident and (num_workers or transform or test_transform):
            raise InputError("Resident data never leaves the device: drop workers and transforms.")
        if spec is not None:
            self._spec = spec
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.transform = transform
        self.test_transform = test_transform
        self.resident = resident

    @cached_property
    def _spec(self) -> DataSpec:
        raise NotImplementedError("A subclass that is given no spec must make its own.")

    @property
    def task(self) -> Task:
        """All that a method may know: the classes, and the labels that are granted."""
        return self._spec.task

    @property
    def num_classes(self) -> int:
        return len(self.task.classes)

    @property
    def in_features(self) -> int:
        """The length of a frozen feature vector, or of the backbone's output."""
        return self._spec.source.width

    @property
    def track(self) -> Track:
        return self._spec.source.track

    @property
    def backbone(self) -> BackboneSpec:
        return self._spec.source.backbone

    @property
    def seed(self) -> int:
        return self._spec.seed

    @property
    def dataset(self) -> str:
        return self._spec.dataset

    @property
    def frozen_scale(self) -> int:
        return self._spec.frozen_scale

    @cached_property
    def task_data(self) -> TaskData:
        """The task with its inputs, which are computed and read when they are first asked for."""
        if (self.transform or self.test_transform) and self.track == "frozen":
            raise InputError(
                'Frozen features are extracted once, so a transform needs track="finetune".'
            )
        self.prepare_data()
        inputs = {role: self._inputs(self.task[role]) for role in ROLES}
        backbone = self.backbone.tag
        return TaskData(self.task, inputs, self.seed, self.track, backbone, self.in_features)

    def prepare_data(self) -> None:
        """Download the dataset if need be, and fill the cache. Several processes may do so."""
        if shards := missing_shards([self._spec]):
            title = f"Caching {self._spec.source.kind}"
            progress = tqdm(shards, title, unit="shard", leave=False, delay=2)
            fill_shards(shards, (shard.fill(torch.get_num_threads()) for shard in progress))

    def setup(self, stage: str | None = None) -> None:
        """Build the task and read its inputs."""
        data = self.task_data
        if self.resident and self.trainer is not None:
            data.move(self.trainer.strategy.root_device)

    def train_dataloader(self) -> DataLoader[Any]:
        """Return a stateful DataLoader of `Batch`, whose epochs have a fixed number of steps."""
        trainer = self.trainer
        if trainer is None or not self._is_running(TrainerFn.FITTING):
            plan = self._with_batch_size(DEFAULT_PLAN)
            loader = TrainLoader(self.task_data, plan, shard=True, num_workers=self.num_workers)
            _OWNERS[loader] = self
            return loader

        module = trainer.lightning_module
        plan = module.batch_plan() if isinstance(module, HasBatchPlan) else DEFAULT_PLAN
        # Lightning restores a loader's own state only within an epoch, but these counts always.
        served = trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]
        loader = TrainLoader(
            self.task_data,
            self._with_batch_size(plan),
            position=trainer.global_step if plan.steps_per_call else served,
            accumulate=trainer.accumulate_grad_batches,
            max_steps=trainer.max_steps,
            shard=plan is DEFAULT_PLAN,  # A method divides each batch among the ranks itself.
            num_workers=self.num_workers,
        )
        if count := trainer.overfit_batches:  # type: ignore[attr-defined]
            batches = list(islice(loader, count if isinstance(count, int) else None))
            return DataLoader(batches, batch_size=None)  # type: ignore[arg-type]
        return loader

    def test_dataloader(self) -> DataLoader[Tensor]:
        """Return a DataLoader of the scored images in row order. Its batches are plain tensors."""
        images = ScoredImages(self.task_data, self.score)
        return images.loader(self.batch_size or TEST_BATCH_SIZE, self.num_workers)

    def predict_dataloader(self) -> DataLoader[Tensor]:
        """Return the same as `test_dataloader`."""
        return self.test_dataloader()

    def score(
        self, labels: Predictions | ArrayLike, unknown_score: ArrayLike | None = None
    ) -> dict[str, float]:
        """Return the metrics in per cent. It raises while a Trainer is fitting or predicting.

        Args:
            labels: An index into `task.classes`, or `UNKNOWN`, for each scored image in the order
                of `test_dataloader`. It may also be `Predictions`, or what `Trainer.predict` gives.
            unknown_score: A number for each image that is higher if it is likelier to be unknown.
                `auroc` needs it.
        """
        if self._is_running(TrainerFn.FITTING, TrainerFn.PREDICTING):
            raise RuntimeError(
                "The scored labels cannot be used while a Trainer is fitting or predicting. Call "
                "`score` afterwards, or during `Trainer.test`."
            )
        if (key := self._spec.key) is None:
            raise InputError("The labels of these images are not known, so they cannot be scored.")
        if isinstance(labels, list) and labels and isinstance(labels[0], Predictions):
            labels = Predictions.join(labels)
        if isinstance(labels, Predictions):
            labels.check(len(key.labels), len(key.classes))
            result = score(labels.to(torch.device("cpu")), key)
        else:
            result = score_labels(labels, unknown_score, key)
        return result.scores.model_dump(exclude_none=True)

    def directions(self) -> list["TaskDataModule"]:
        """Return a DataModule for each scored domain, in which that domain is the target.

        There are two in the weak setting, where the boards train a one-way method on each and
        score the joined predictions. Any other setting has one.
        """
        options = ("batch_size", "num_workers", "transform", "test_transform", "resident")
        given = {name: getattr(self, name) for name in options}
        return [TaskDataModule(spec, **given) for spec in self._spec.directions()]

    def _inputs(self, side: Side) -> Inputs:
        source = self._spec.source
        read = source.reader(self._spec.stores[side.domain], torch.get_num_threads())
        storage = Storage.of(read, side.images)
        if not isinstance(source, Pixels):
            return Features(storage)
        if self.transform or self.test_transform:
            transforms = self.transform, self.test_transform
            return TransformedImages(storage, source.preprocessing, *transforms)
        return Images(storage, source.preprocessing, source.flip)

    def _with_batch_size(self, plan: BatchPlan) -> BatchPlan:
        if self.batch_size is None:
            return plan
        stages = [
            (replace(sampling, batch_size=self.batch_size), selection)
            for sampling, selection in plan.stages
        ]
        return replace(plan, stages=stages)

    def _is_running(self, *functions: TrainerFn) -> bool:
        if self.trainer is None:
            return False
        state = self.trainer.state
        return state.status == TrainerStatus.RUNNING and state.fn in functions


def training_datamodule(trainer: Trainer) -> TaskDataModule | None:
    """Return the DataModule of ours that a Trainer is about to fit on, if there is one.

    If the Trainer was given only its `train_dataloader()`, the DataModule takes that loader's
    place, so that batches are drawn as the module asks.
    """
    source = trainer.fit_loop._data_source
    if isinstance(source.instance, TrainLoader) and source.instance in _OWNERS:
        source.instance = datamodule = _OWNERS[source.instance]
        trainer.datamodule = datamodule  # type: ignore[attr-defined]
        datamodule.trainer = trainer
        datamodule.setup(TrainerFn.FITTING)
    return source.instance if isinstance(source.instance, TaskDataModule) else None
