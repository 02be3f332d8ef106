"""What turns a batch's inputs into features: nothing, an adapter, or a whole backbone."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from datamodules.inputs import Inputs
from datamodules.rows import Resident


class Encoder(nn.Module):
    """Inputs to [B, width] features in float32. This one passes frozen features on as they are."""

    fixed = True
    """Whether an image's features are the same at every step."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, inputs: Tensor) -> Tensor:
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
        features = torch.cat([self(batch) for batch in inputs.in_order(size)])
        self.train(training)
        return features[: len(inputs)]

    def uses_bf16(self, device: torch.device) -> bool:
        return False

    @contextmanager
    def compiled(self) -> Iterator[None]:
        """Within the block, run compiled if that is worth a minute of compiling."""
        yield


class Adapter(Encoder):
    """A linear layer that starts as the identity, so that a loss on features has some effect."""

    fixed = False

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.weight = nn.Parameter(torch.eye(width))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight.T


class Backbone(Encoder):
    """An image network, channels-last and in bf16 where the hardware has it.

    Only the network runs in bf16. Heads and losses get float32.
    """

    fixed = False

    def __init__(self, network: nn.Module, width: int, large: bool = True) -> None:
        super().__init__(width)
        self.network = network.to(memory_format=torch.channels_last)
        self.large = large
        self.pristine = {name: value.clone() for name, value in network.state_dict().items()}
        self._compiled = torch.compile(self._forward, dynamic=False)
        self._use_compiled = False

    def reset(self) -> None:
        """Load the first weights again, in place, so that a new run reuses the compiled code."""
        self.network.load_state_dict(self.pristine)
        self.zero_grad()

    def forward(self, inputs: Tensor) -> Tensor:
        if not len(inputs):  # A domain that this stage does not draw.
            return inputs.new_empty(0, self.width)
        bf16 = self.uses_bf16(inputs.device)
        # Autocast's cache of weights would be frozen into a CUDA graph.
        with torch.autocast(inputs.device.type, torch.bfloat16, bf16, cache_enabled=False):
            return (self._compiled if self._use_compiled else self._forward)(inputs).float()

    @contextmanager
    def compiled(self) -> Iterator[None]:
        self._use_compiled = self.large
        try:
            yield
        finally:
            self._use_compiled = False

    def uses_bf16(self, device: torch.device) -> bool:
        return self.large and has_bf16(device)

    def _forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
