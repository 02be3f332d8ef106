"""One phase of training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer

from datamodules.module import Batch
from datamodules.sampling import Sampling
from datamodules.task import ROLES, Ints, Role
from methods.core.recipe import Recipe


@dataclass(frozen=True)
class Stage:
    """An objective with its own optimiser, trainable parts and way of drawing batches."""

    losses: Callable[[Batch], dict[str, Tensor]]
    recipe: Recipe
    trains: Mapping[nn.Module, float]
    """Each part's learning rate, as a share of the recipe's. A later entry overrides an earlier
    one that contains it. What has no entry, or the share 0, is frozen."""
    domains: tuple[Role, ...] = ROLES
    source_unknowns: bool = False
    pairs: Ints | None = None
    """[P, 2] Source and target rows that are drawn together."""
    refresh: Callable[[], None] | None = None
    """Work on whole domains, in evaluation mode and outside autograd and any CUDA graph. It is
    done before the stage's first step, and must write its results in place."""
    refresh_every: int | None = None
    """Repeat it at this interval of steps."""
    finish: Callable[[], None] | None = None
    """Work of the same kind, after the stage's last step."""

    def sampling(self) -> Sampling:
        augment = {"source": self.recipe.augment_source, "target": self.recipe.augment_target}
        return Sampling(
            steps=self.recipe.steps,
            batch_size=self.recipe.batch_size,
            domains=self.domains,
            augmented=tuple(role for role in ROLES if augment[role]),
            crop=self.recipe.crop,
            balanced=self.recipe.balanced,
            source_unknowns=self.source_unknowns,
            pairs=self.pairs,
        )

    def optimizer(self, device: torch.device) -> Optimizer:
        """Learning rates are tensors on the device, so that a CUDA graph sees them change."""
        shares = {p: share for part, share in self.trains.items() for p in part.parameters()}
        groups = [
            {
                "params": [p for p in shares if shares[p] == share],
                "initial_lr": share * self.recipe.rate,
                "lr": torch.tensor(share * self.recipe.rate, device=device),
            }
            for share in dict.fromkeys(shares.values())
            if share > 0
        ]
        if self.recipe.optimizer == "adam":
            decay, on_gpu = self.recipe.weight_decay, device.type == "cuda"
            return Adam(groups, weight_decay=decay, fused=True, capturable=on_gpu)
        return SGD(
            groups,
            momentum=self.recipe.momentum,
            nesterov=self.recipe.nesterov,
            weight_decay=self.recipe.weight_decay,
            fused=True,
        )
