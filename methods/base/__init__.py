"""The base classes of all methods, and the names that a method's file usually needs."""

from shiftbench.datamodules.loading.batch import Batch
from shiftbench.datamodules.scoring.predictions import Predictions
from shiftbench.datamodules.task import UNKNOWN, UNLABELLED, Role, Task, Track
from shiftbench.methods.base.gradient import GradientMethod
from shiftbench.methods.base.method import Method
from shiftbench.methods.base.samples import Samples
from shiftbench.methods.base.solver import Solver
from shiftbench.methods.base.stage import Stage
from shiftbench.methods.catalogue.recipe import Recipe
from shiftbench.methods.catalogue.requirements import MemoryUse, Requirements
from shiftbench.methods.nn.bank import MemoryBank
from shiftbench.methods.nn.entropy import entropy, reject_by_entropy
from shiftbench.methods.nn.heads import CosineHead

__all__ = [
    "UNKNOWN",
    "UNLABELLED",
    "Batch",
    "CosineHead",
    "GradientMethod",
    "MemoryBank",
    "MemoryUse",
    "Method",
    "Predictions",
    "Recipe",
    "Requirements",
    "Role",
    "Samples",
    "Solver",
    "Stage",
    "Task",
    "Track",
    "entropy",
    "reject_by_entropy",
]
