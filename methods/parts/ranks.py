"""Share the encoder's work among the processes of one run.

Each rank encodes a part of a batch, and then all have the whole batch's features. So heads, losses,
banks and queues see what they would on one device, and no method knows that there are ranks.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn


def ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def own_share() -> slice:
    """It is strided, so that each rank gets both domains of a joined batch."""
    return slice(rank(), None, ranks())


def encode_together(encode: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """[B, D] All ranks' features. This rank's carry a gradient, scaled for DDP's mean."""
    if not 1 < ranks() <= len(inputs):
        return encode(inputs)
    # Each rank gets dropout masks of its own, and all ranks' generators stay alike.
    seed = int(torch.randint(2**31, ())) + rank()
    with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
        torch.manual_seed(seed)
        own = encode(inputs[own_share()])
    features = own.new_zeros(len(inputs), own.shape[1])
    features[own_share()] = own.detach()
    add_up(features)
    features[own_share()] += ranks() * (own - own.detach())
    return features


def add_up(tensor: Tensor) -> None:
    """Replace it by the sum over the ranks."""
    if ranks() > 1:
        dist.all_reduce(tensor)


def average_statistics(module: nn.Module) -> None:
    """A CPU has no synchronised BatchNorm, so its ranks' running statistics drift apart."""
    for layer in module.modules() if ranks() > 1 else ():
        if isinstance(layer, nn.BatchNorm2d):
            for statistic in (layer.running_mean, layer.running_var):
                if statistic is not None:
                    add_up(statistic.div_(ranks()))
