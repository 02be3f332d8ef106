"""The base of methods that fit whole feature matrices."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from pytorch_lightning import Callback
from pytorch_lightning.trainer.states import TrainerFn
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.optim import Optimizer

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.loading.batch_plan import BatchPlan
from shiftbench.datamodules.loading.sampling import Sampling, Selection
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import ROLES, UNKNOWN, UNLABELLED, Ints, Role
from shiftbench.methods.base.fast_loop import count_optimizer_step
from shiftbench.methods.base.method import Method
from shiftbench.methods.base.samples import Samples
from shiftbench.methods.base.trainer_checks import check_for_solver
from shiftbench.methods.catalogue.requirements import MemoryUse, Requirements

CPU = torch.device("cpu")


class Solver(Method):
    """A method that writes `solve`. To Lightning, the whole fit is one step."""

    requirements = Requirements(whole_domains=True, solver=True)
    memory_use: ClassVar[MemoryUse | None] = MemoryUse(source_kernels=3, covariances=4)
    feature_type: ClassVar[type[np.floating]] = np.float64
    """The type of the features that `solve` gets."""

    @dataclass(frozen=True)
    class Config(Method.Config):
        subsample: PositiveInt | None = None
        """Keep this many of a domain's labelled images, and solve for this many of its unlabelled
        ones at a time. All are still predicted, in time and memory that grow linearly."""

    config: Config
    solution: list[Tensor]
    """The columns of the scored images' predictions. A checkpoint holds them."""

    @abstractmethod
    def solve(self, source: Samples, target: Samples) -> Predictions:
        """Predict every row of the target; if `two_way`, of the source and then of the target."""

    def forward(self, inputs: Tensor) -> Tensor:
        raise self._is_transductive()

    def features(self, role: Role) -> Tensor:
        """Return a domain's [N, D] features. They stay on the host, whatever the Trainer uses."""
        return self.encoder.extract(self.data.inputs[role], CPU)

    def batch_plan(self) -> BatchPlan:
        """Return a plan of one empty batch, as `solve` reads whole domains."""
        return BatchPlan([(Sampling(steps=1), Selection(domains=()))])

    # What Lightning calls

    def configure_callbacks(self) -> list[Callback]:
        """Add none. This is the only hook before Lightning's own, less telling, refusals."""
        if self.trainer.state.fn == TrainerFn.FITTING:
            check_for_solver(self.trainer, self.name)
        return []

    def configure_optimizers(self) -> list[Optimizer]:
        return []

    def training_step(self, batch: Any, batch_idx: int = 0) -> None:
        self.trainer.should_stop = True
        if self.global_step > 0 and self.solution:  # A checkpoint has done the work.
            return
        parts = []
        # NumPy gets as many threads as torch has, as their number decides how sums are rounded.
        blas = threadpool_limits(torch.get_num_threads(), "blas")
        with blas, torch.autocast(self.device.type, enabled=False):
            for data in [self.data] if self.two_way else self.data.directions():
                self._reseed()
                with self._using(data):
                    parts += self._solve_task()
        self.solution = Predictions.join(parts).columns()
        self.solved_task.fill_(self._task_fingerprint())
        count_optimizer_step(self)

    # What the base class calls

    def _initialise(self, options: Mapping[str, Any]) -> None:
        self.automatic_optimization = False
        self.solution = []
        self.solved_task = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def _predict_task(self) -> Predictions:
        if not self.solution:
            raise InputError(f"{self.name} has not been fitted yet.")
        if self.solved_task != self._task_fingerprint():
            raise self._is_transductive()
        return Predictions(*self.solution)

    def _predict_inputs(self, inputs: Tensor) -> Predictions:
        raise self._is_transductive()

    # The rest

    def _solve_task(self) -> list[Predictions]:
        """Return the predictions for each scored domain's unlabelled images."""
        features = {role: self.features(role).numpy() for role in ROLES}
        solved = {role: Predictions.blank(len(self.task[role])) for role in ROLES}
        roles = ROLES if self.two_way else ROLES[1:]
        for rows in self._blocks():
            source, target = (
                Samples(
                    features[role][rows[role]].astype(self.feature_type, copy=False),
                    self.task[role].labels[rows[role]],
                )
                for role in ROLES
            )
            predictions, start = self.solve(source, target), 0
            predictions.check(sum(len(rows[role]) for role in roles), len(self.task.classes))
            for role in roles:
                part = predictions.select(start + torch.arange(len(rows[role])))
                solved[role].fill(torch.from_numpy(rows[role]), part)
                start += len(rows[role])
        return [
            solved[role].select(torch.from_numpy(self.task[role].unlabelled))
            for role in self.task.scored
        ]

    def _task_fingerprint(self) -> int:
        """Return a number that names the task, and the features of each domain's first image."""
        arrays = []
        for role in ROLES:
            first = self.data.inputs[role].read(np.zeros(1, np.int64)).cpu().numpy()
            arrays += [self.task[role].images, self.task[role].labels, first]
        return int(fingerprint(*(array.tobytes() for array in arrays)), 16) // 2

    def _is_transductive(self) -> InputError:
        return InputError(
            f"{self.name} is a solver, which labels only the images that it was fitted on. Fit it "
            "on a DataModule that has these images."
        )

    def _blocks(self) -> Iterator[dict[Role, Ints]]:
        """Yield the rows of each call to `solve`. Without `subsample`, there is one."""
        most, rng = self.config.subsample, np.random.default_rng(self.seed)
        sides = {role: self.task[role] for role in ROLES}
        count = (
            max(math.ceil(len(side.unlabelled) / most) for side in sides.values()) if most else 1
        )
        labelled, unlabelled = {}, {}
        for role, side in sides.items():
            usable = side.labels != UNLABELLED
            if role == "source" and not self.source_unknowns:
                usable &= side.labels != UNKNOWN
            labelled[role] = _even_sample(np.flatnonzero(usable), side.labels, most, rng)
            unlabelled[role] = np.array_split(rng.permutation(side.unlabelled), count)
        for block in range(count):
            yield {role: np.union1d(labelled[role], unlabelled[role][block]) for role in ROLES}


def _even_sample(rows: Ints, labels: Ints, most: int | None, rng: np.random.Generator) -> Ints:
    """Random rows, as nearly as many of each class as can be, and at least one."""
    rows = rng.permutation(rows)
    classes = np.unique(labels[rows])
    turn = np.empty(len(rows), np.int64)
    for label in classes:
        turn[labels[rows] == label] = np.arange((labels[rows] == label).sum())
    return rows[turn.argsort(kind="stable")[: most and max(most, len(classes))]]
