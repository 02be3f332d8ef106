"""What turns a batch's inputs into features: nothing, an adapter, or a whole backbone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.backbone_spec import BackboneSpec
from shiftbench.datamodules.features.backbones import imagenet_head, run_network
from shiftbench.datamodules.loading.inputs import Inputs
from shiftbench.datamodules.loading.storage import InMemory
from shiftbench.methods.nn.distributed import all_reduce_sum, encode_together, local_slice
from shiftbench.methods.nn.modes import evaluating

ADAPTER_RANK = 128


class Encoder(nn.Module):
    """Maps inputs to [B, width] features. This one passes frozen features on as they are."""

    fixed = True
    """Whether an image's features are the same at every step."""

    def __init__(self, width: int, backbone: BackboneSpec | None = None) -> None:
        super().__init__()
        self.width = width
        self._backbone = backbone

    def forward(self, inputs: Tensor) -> Tensor:
        if self.fixed:
            return inputs
        return encode_together(self.encode, inputs) if self.training else self.encode(inputs)

    def encode(self, inputs: Tensor) -> Tensor:
        """Return the features, computed on this device alone."""
        return inputs

    def imagenet_head(self) -> Tensor | None:
        """Return the [1000, width + 1] pretrained classifier, if the backbone has one."""
        return imagenet_head(self._backbone) if self._backbone else None

    def extract(
        self, inputs: Inputs, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """Return the [N, width] features of a whole domain. Each rank encodes a part of it."""
        if self.fixed and isinstance(inputs.storage, InMemory):
            return inputs.storage.values.to(device, dtype)
        with evaluating(self):
            features = inputs.encode(self.encode, self.width, device, dtype, local_slice())
        all_reduce_sum(features)
        return features

    @contextmanager
    def compiled(self) -> Iterator[None]:
        """Within the block, run compiled if that is worth a minute of compiling."""
        yield


class Adapter(Encoder):
    """The identity plus a low-rank map that starts at zero, so that a loss on features can act."""

    fixed = False

    def __init__(self, frozen: Encoder) -> None:
        super().__init__(frozen.width, frozen._backbone)
        rank = min(ADAPTER_RANK, self.width)
        self.down = nn.Parameter(nn.init.orthogonal_(torch.empty(self.width, rank)))
        self.up = nn.Parameter(torch.zeros(rank, self.width))

    def encode(self, inputs: Tensor) -> Tensor:
        return torch.addmm(inputs, inputs @ self.down, self.up)


class Backbone(Encoder):
    """A network that is trained. A large one runs in bf16 where the hardware has it."""

    fixed = False

    def __init__(
        self,
        network: nn.Module,
        width: int,
        backbone: BackboneSpec | None = None,
        large: bool = False,
    ) -> None:
        super().__init__(width, backbone)
        self.network = network
        self.large = large
        self.bf16 = large
        self._compiled = False

    def synchronise_batch_norm(self) -> None:
        """Convert for GPUs. torch's own conversion would drop the activations in timm's layers."""
        from timm.layers import convert_sync_batchnorm

        if not any(isinstance(layer, nn.SyncBatchNorm) for layer in self.network.modules()):
            self.network = convert_sync_batchnorm(self.network)

    def encode(self, inputs: Tensor) -> Tensor:
        if not len(inputs):  # This stage does not draw from the domain.
            return inputs.new_empty(0, self.width)
        features = run_network(self.network, inputs, self.bf16, self._compiled)
        if features.shape[1:] != (self.width,):
            raise InputError(
                f"The backbone's output has the shape {tuple(features.shape)}, where [B, "
                f"{self.width}] was expected. Give the method `in_features` too."
            )
        return features

    @contextmanager
    def compiled(self) -> Iterator[None]:
        self._compiled = self.large
        try:
            yield
        finally:
            self._compiled = False
