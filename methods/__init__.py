"""One LightningModule for each method, and the parts from which to write another."""

from datamodules.module import Batch
from datamodules.task import UNKNOWN, UNLABELLED, Role, Task
from methods.core.gradient import GradientMethod
from methods.core.method import Method
from methods.core.predictions import Predictions
from methods.core.recipe import Recipe
from methods.core.samples import Samples
from methods.core.solver import Solver
from methods.core.stage import Stage
from methods.parts.bank import MemoryBank
from methods.parts.entropy import entropy, reject_by_entropy
from methods.parts.heads import CosineHead

__all__ = [
    "UNKNOWN",
    "UNLABELLED",
    "Batch",
    "CosineHead",
    "GradientMethod",
    "MemoryBank",
    "Method",
    "Predictions",
    "Recipe",
    "Role",
    "Samples",
    "Solver",
    "Stage",
    "Task",
    "entropy",
    "reject_by_entropy",
]
