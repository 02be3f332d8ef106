"""Replay a whole training step as one CUDA graph.

An eager step of a ResNet-50 is bound by its two thousand kernel launches; a replay is one.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

T = TypeVar("T")

WARM_UP_STEPS = 3


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(
    step: Callable[[], T], state: Iterable[Tensor], optimizer: Optimizer
) -> Callable[[], T]:
    """Return a function that does what `step` does, to the very same tensors.

    Kernels are compiled and tuned by really taking a few steps, so `state`, the random
    generators and the optimiser are put back afterwards. That is done in place, as the graph holds
    addresses.
    """
    for group in optimizer.param_groups:  # A graph would freeze a learning rate that is a number.
        group["lr"] = torch.tensor(float(group["lr"]), device=group["params"][0].device)
        if "capturable" in group:
            group["capturable"] = group["params"][0].is_cuda
    saved = [(tensor, tensor.detach().clone()) for tensor in (*state, *_moments(optimizer))]
    gpus = list({tensor.device for tensor, _ in saved if tensor.is_cuda})
    with torch.random.fork_rng(gpus):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                step()
        torch.cuda.current_stream().wait_stream(stream)

        optimizer.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            result = step()

    with torch.no_grad():
        for moment in _moments(optimizer):  # A new optimiser had none to save.
            moment.zero_()
        for tensor, value in saved:
            tensor.copy_(value)

    def replay() -> T:
        graph.replay()
        return result

    return replay


def _moments(optimizer: Optimizer) -> list[Tensor]:
    return [moment for moments in optimizer.state.values() for moment in moments.values()]
