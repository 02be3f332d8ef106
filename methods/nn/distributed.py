"""Share the encoder's work among the processes of one run.

Each rank encodes a part of a batch, and then all have the whole batch's features. So heads, losses,
banks and queues see what they would on one device, and no method knows that there are ranks.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def local_slice() -> slice:
    """It is strided, so that each rank gets both domains of a joined batch."""
    return slice(rank(), None, world_size())


def encode_together(encode: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """[B, D] All ranks' features. This rank's carry a gradient, scaled for DDP's mean."""
    if not 1 < world_size() <= len(inputs):
        return encode(inputs)
    # Each rank gets dropout masks of its own, and all ranks' generators stay alike.
    seed = int(torch.randint(2**31, ())) + rank()
    with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
        torch.manual_seed(seed)
        own = encode(inputs[local_slice()])
    features = own.new_zeros(len(inputs), own.shape[1])
    features[local_slice()] = own.detach()
    all_reduce_sum(features)
    features[local_slice()] += world_size() * (own - own.detach())
    return features


def all_reduce_sum(tensor: Tensor) -> None:
    """Replace it by the sum over the ranks."""
    if world_size() > 1:
        dist.all_reduce(tensor)


def all_gather_rows(tensor: Tensor) -> Tensor:
    """Return the rows of all ranks' tensors, which must have one shape. A scalar stays as it is."""
    if world_size() == 1 or not tensor.ndim or not len(tensor):
        return tensor
    parts = [tensor.new_empty(tensor.shape) for _ in range(world_size())]
    dist.all_gather(parts, tensor.contiguous())
    return torch.stack(parts, 1).flatten(0, 1)  # `local_slice` gives each rank its own rows back.


def average_statistics(module: nn.Module) -> None:
    """A CPU has no synchronised BatchNorm, so its ranks' running statistics drift apart."""
    if world_size() == 1:
        return
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for statistic in (layer.running_mean, layer.running_var):
                if statistic is not None:
                    all_reduce_sum(statistic.div_(world_size()))
