"""One phase of training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer

from shiftbench.datamodules.loading.batch import Batch
from shiftbench.datamodules.loading.sampling import Selection
from shiftbench.datamodules.task import Ints
from shiftbench.methods.catalogue.recipe import Recipe


@dataclass(frozen=True)
class Stage(Selection):
    """An objective with its own optimiser, trainable parts and selection of images."""

    losses: Callable[[Batch], dict[str, Tensor]]
    recipe: Recipe
    trains: Mapping[nn.Module, float]
    """Each part's learning rate, as a share of the recipe's. A later entry overrides an earlier
    one that contains it. What has no entry, or the share 0, is frozen."""
    refresh: Callable[[], None] | None = None
    """Work on whole domains, in evaluation mode and outside autograd and any CUDA graph. It is
    done before the stage's first step, and must write its results in place."""
    refresh_every: int | None = None
    """The number of steps after which it is repeated."""
    finish: Callable[[], None] | None = None
    """Work of the same kind, after the stage's last step."""
    find_pairs: Callable[[], Ints] | None = None
    """Returns `pairs`, where they are costly. It is called once, before any training."""

    def lr_shares(self) -> dict[nn.Parameter, float]:
        """Return the share of the learning rate of each parameter that the stage trains."""
        shares = {p: share for part, share in self.trains.items() for p in part.parameters()}
        return {parameter: share for parameter, share in shares.items() if share > 0}

    def optimizer(self, fused: bool = True) -> Optimizer:
        recipe, shares = self.recipe, self.lr_shares()
        groups = [
            {"params": [p for p in shares if shares[p] == share], "lr": share * recipe.lr}
            for share in dict.fromkeys(shares.values())
        ]
        if recipe.optimizer == "adam":
            return Adam(groups, weight_decay=recipe.weight_decay, fused=fused)
        optimizer = SGD(
            groups,
            momentum=recipe.momentum,
            nesterov=recipe.nesterov,
            weight_decay=recipe.weight_decay,
            fused=fused,
        )
        for parameter in shares:  # Fused SGD fails if only some of a group have a momentum yet.
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
