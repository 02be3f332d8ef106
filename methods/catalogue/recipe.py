"""How a gradient method is optimised, as data."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from shiftbench.datamodules.loading.sampling import Sampling


@dataclass(frozen=True)
class Recipe(Sampling):
    """The optimiser and its data. The defaults are DANCE's, which most later papers took over."""

    lr: PositiveFloat = 0.01
    """The learning rate of new layers."""
    backbone_factor: NonNegativeFloat = 0.1
    """The backbone's learning rate, as a share of `lr`."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    momentum: PositiveFloat = 0.9
    nesterov: bool = True
    weight_decay: NonNegativeFloat = 5e-4
    schedule: Literal["progress", "step", "cosine", "constant"] = "progress"
    gamma: PositiveFloat = 0.001
    """How fast the step schedule falls."""

    def factor(self, step: int) -> float:
        """What every learning rate is multiplied by at a step."""
        if self.schedule != "cosine":
            speed = {"progress": 10 / self.steps, "step": self.gamma, "constant": 0}[self.schedule]
            return (1 + speed * step) ** -0.75
        warm_up = min(50, self.steps // 10)
        if step < warm_up:
            return max(step / warm_up, 1e-3)
        return (1 + math.cos(math.pi * (step - warm_up) / (self.steps - warm_up))) / 2


TLLIB = Recipe(batch_size=32, lr=0.003, schedule="step", gamma=3e-4, balanced=False, crop="resized")
"""What most methods of the Transfer Learning Library start from."""

FROZEN = Recipe(
    steps=5_000,
    batch_size=32,
    nesterov=False,
    schedule="cosine",
    augment_source=False,
    augment_target=False,
)
"""UniOOD's recipe for frozen features (Deng and Jia, 2023)."""
