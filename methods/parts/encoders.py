"""What turns a batch's inputs into features: nothing, an adapter, or a whole backbone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from datamodules.inputs import Inputs
from datamodules.rows import Resident
from methods.parts.precision import mixed_precision
from methods.parts.ranks import add_up, encode_together, own_share

HeadLoader = Callable[[], Tensor | None]
"""Gives the pretrained [1000, width + 1] classifier, biases last, if the backbone has one."""

ADAPTER_RANK = 128


class Encoder(nn.Module):
    """Inputs to [B, width] features in float32. This one passes frozen features on as they are."""

    fixed = True
    """Whether an image's features are the same at every step."""

    def __init__(self, width: int, imagenet_head: HeadLoader = lambda: None) -> None:
        super().__init__()
        self.width = width
        self.imagenet_head = imagenet_head

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs if self.fixed else encode_together(self.encode, inputs)

    def encode(self, inputs: Tensor) -> Tensor:
        """On this device alone."""
        return inputs

    @torch.no_grad()
    def extract(self, inputs: Inputs) -> Tensor:
        """[N, width] The features of a whole domain, in evaluation mode."""
        if self.fixed and isinstance(inputs.rows, Resident):
            return inputs.rows.values
        training = self.training
        self.eval()
        # A CPU is fastest when a batch's activations fit its cache.
        size = 128 if inputs.on_gpu or inputs.small else 8
        features = torch.zeros(len(inputs), self.width, device=inputs.rows.device)
        own = own_share()  # Each image is encoded by one rank, whatever their number.
        for rows, batch in zip(features.split(size)[own], inputs.in_order(size, own), strict=True):
            rows.copy_(self.encode(batch)[: len(rows)])
        add_up(features)
        self.train(training)
        return features

    @contextmanager
    def compiled(self) -> Iterator[None]:
        """Within the block, run compiled if that is worth a minute of compiling."""
        yield


class Adapter(Encoder):
    """The identity plus a low-rank map that starts at zero, so that a loss on features can act."""

    fixed = False

    def __init__(self, frozen: Encoder) -> None:
        super().__init__(frozen.width, frozen.imagenet_head)
        rank = min(ADAPTER_RANK, self.width)
        self.down = nn.Parameter(nn.init.orthogonal_(torch.empty(self.width, rank)))
        self.up = nn.Parameter(torch.zeros(rank, self.width))

    def encode(self, inputs: Tensor) -> Tensor:
        return torch.addmm(inputs, inputs @ self.down, self.up)


class Backbone(Encoder):
    """An image network, channels-last and in bf16 where the hardware has it.

    Only the network runs in bf16. Heads and losses get float32.
    """

    fixed = False

    def __init__(
        self,
        network: nn.Module,
        width: int,
        large: bool = True,
        imagenet_head: HeadLoader = lambda: None,
    ) -> None:
        super().__init__(width, imagenet_head)
        self.network = network.to(memory_format=torch.channels_last)
        self.large = large
        self.pristine = {name: value.clone() for name, value in network.state_dict().items()}
        self._compiled = torch.compile(self._forward, dynamic=False)
        self._use_compiled = False

    def reset(self) -> None:
        """Load the first weights again, in place, so that a new run reuses the compiled code."""
        self.network.load_state_dict(self.pristine)
        self.zero_grad()
        self.requires_grad_()  # DDP would leave out what the last run froze.

    def synchronise_batch_norm(self) -> None:
        """Among GPUs. torch's own conversion would drop the activations within timm's layers."""
        from timm.layers import convert_sync_batchnorm

        self.network = convert_sync_batchnorm(self.network)

    def encode(self, inputs: Tensor) -> Tensor:
        if not len(inputs):  # A domain that this stage does not draw.
            return inputs.new_empty(0, self.width)
        with mixed_precision(inputs.device, self.large):
            return (self._compiled if self._use_compiled else self._forward)(inputs).float()

    @contextmanager
    def compiled(self) -> Iterator[None]:
        self._use_compiled = self.large
        try:
            yield
        finally:
            self._use_compiled = False

    def _forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)
