"""What a method needs of a task, a backbone and a machine."""

from dataclasses import dataclass

from shiftbench.datamodules.errors import some
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.task import Task, Track
from shiftbench.datamodules.wordnet import synsets


@dataclass(frozen=True)
class Requirements:
    """The tasks on which a method can run."""

    whole_domains: bool = False
    """Whether it reads whole domains or draws its own batches, and so needs our DataModules."""
    solver: bool = False
    """Whether it is a solver, which needs frozen features and cannot name new classes."""
    class_graph: bool = False
    """Whether it names new classes along a graph, which is WordNet's unless the task has one."""
    max_classes: int | None = None

    def obstacle(self, task: Task, track: Track) -> str | None:
        """Return the reason why the method cannot run on a task, if there is one."""
        if self.solver and track != "frozen":
            return "solvers need frozen features"
        if self.solver and task.new_classes:
            return "solvers cannot name new classes"
        if self.max_classes and len(task.classes) > self.max_classes:
            return f"it needs fewer than {self.max_classes + 1} classes"
        if self.class_graph and not task.new_classes:
            return "they are for naming new classes"
        if self._uses_wordnet(task) and (foreign := set(task.wnids) - synsets().keys()):
            return f"WordNet 3.0 has no noun {some(foreign, 3)}"
        return None

    def backbone_obstacle(self, task: Task, backbone: BackboneSpec, width: int) -> str | None:
        """Return the reason why it cannot run on a backbone's features, if there is one."""
        if not self._uses_wordnet(task):
            return None
        if not backbone.has_imagenet_head:
            return f"they learn from a backbone's ImageNet head, and {backbone.tag} has none"
        if width != backbone.info.width:
            return f"they need the {backbone.info.width} features that its ImageNet head reads"
        return None

    def _uses_wordnet(self, task: Task) -> bool:
        return self.class_graph and task.graph is None


@dataclass(frozen=True)
class MemoryUse:
    """How many matrices of each shape a solver holds at once, for S + T = N images of width D."""

    source_kernels: int = 0
    """[S, N]"""
    full_kernels: int = 0
    """[N, N]"""
    covariances: int = 0
    """[D, D], or [N, N] if that is smaller."""
    feature_copies: int = 5
    """[N, D]"""
    numbers_per_image: int = 0
    bytes_per_number: int = 8

    def estimate(self, task: Task, width: int, subsample: int | None) -> int:
        """Return the most bytes that a run needs."""
        every = len(task.source) + len(task.target)
        most = subsample or every
        source, target = (
            min(most, len(side.unlabelled)) + min(most, len(side) - len(side.unlabelled))
            for side in (task.source, task.target)
        )
        images = source + target
        numbers = (
            self.source_kernels * source * images
            + self.full_kernels * images**2
            + self.covariances * min(width, images) ** 2
            + (self.feature_copies * width + self.numbers_per_image) * images
        )
        return 4 * width * every + self.bytes_per_number * numbers
