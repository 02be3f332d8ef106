"""Run large layers in bf16 where the hardware has it. Heads and losses stay in float32."""

from torch import Tensor, nn

from shiftbench.datamodules.features.devices import bf16_autocast


class MixedPrecision(nn.Sequential):
    """Layers whose products are large enough to gain from bf16. They use it in training only."""

    bf16 = True

    def forward(self, input: Tensor) -> Tensor:
        with bf16_autocast(input, self.bf16 and self.training):
            return super().forward(input).to(input.dtype)
