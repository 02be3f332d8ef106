"""Jobs for workers, alone or as the ranks of a run. Workers can import this file, but no test."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from shiftbench.benchmark.plan.spec import RunSpec
from shiftbench.benchmark.run.fitting import WorkDirectory, fit
from shiftbench.benchmark.run.trials import Cut, LastState
from shiftbench.methods.nn.distributed import rank, world_size
from shiftbench.methods.nn.encoders import Backbone
from shiftbench.methods.registry import registered
from tests.toys import fit_predict, toy_data


def from_each_rank(value):
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


@dataclass
class Train:
    """The batch and the target are of odd sizes. Returns each rank's state and predictions."""

    method: str
    plain: bool = False
    """Use a backbone without BatchNorm."""
    steps_per_call: int = 5

    def __call__(self, report):
        data = toy_data("finetune", target=301 if self.plain else 41, resident=True)
        options = {"steps": 12, "batch_size": 9, "steps_per_call": self.steps_per_call}
        seen = []
        if self.plain:
            torch.manual_seed(0)
            network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten())
            network.register_forward_hook(lambda m, x, y: seen.append((m.training, len(y))))
            options |= {"backbone": network, "in_features": 4 * 6 * 6}
        method = registered()[self.method].from_datamodule(data, **options)
        seen.clear()
        first = {name: value.clone() for name, value in method.named_parameters()}
        predictions = fit_predict(method, data, last := LastState())
        assert any(not value.equal(first[name]) for name, value in method.named_parameters())
        return from_each_rank((last.state | {"scores": predictions.unknown_score.numpy()}, seen))


@dataclass
class FitUntil:
    """Fit until a share of the steps is passed. Returns each rank's progress and last state."""

    spec: RunSpec
    folder: Path
    share: float = 1

    def __call__(self, report):
        shares, state, last = [], None, LastState()

        def follow(share):
            shares.append(share)
            if share > self.share:
                raise Cut

        with suppress(Cut):
            fit(self.spec, follow, WorkDirectory(self.folder, checkpoint_every=0), [last])
            state = last.state
        return from_each_rank((shares, state))


class Masks:
    """What dropout in a backbone does to equal images, and then the generator's next number."""

    def __call__(self, report):
        torch.manual_seed(0)
        features = Backbone(nn.Dropout(), 64)(torch.ones(3, 64))
        return from_each_rank((features.numpy(), float(torch.rand(()))))


class SecondRankDies:
    def __call__(self, report):
        if rank() == 1:
            os._exit(3)
        dist.barrier()


class ProcessId:
    def __call__(self, report):
        return os.getpid()


class Raises:
    def __call__(self, report):
        raise ZeroDivisionError("on purpose")
