"""The base of methods that fit whole feature matrices."""

from abc import abstractmethod

from torch import Tensor

from datamodules.module import Chunk
from datamodules.sampling import Sampling
from datamodules.task import Task
from methods.core.method import Method, Track


class Solver(Method):
    """Write `solve` and `decide`. To Lightning, the whole fit is one training step."""

    @classmethod
    def obstacle(cls, task: Task, track: Track) -> str | None:
        return None if track == "frozen" else "it needs frozen features (--track frozen)"

    @abstractmethod
    def solve(self, source: Tensor, target: Tensor) -> None:
        """Fit to the [N, D] features of both domains. Their labels are in `self.task`."""

    def samplings(self) -> list[Sampling]:
        return [Sampling(steps=1)]

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, chunk: Chunk) -> None:
        self.solve(self.features("source"), self.features("target"))
