"""The base of methods that train a domain discriminator on a bottleneck."""

from dataclasses import dataclass

from pydantic import PositiveInt
from torch import Tensor, nn

from shiftbench.datamodules.loading.batch import Batch
from shiftbench.methods.base.gradient import GradientMethod
from shiftbench.methods.nn.adversarial import discriminator, ramp
from shiftbench.methods.nn.necks import WIDTH


class AdversarialMethod(GradientMethod):
    capturable = True

    @dataclass(frozen=True)
    class Config(GradientMethod.Config):
        critic_width: PositiveInt | None = None
        """Of a discriminator's hidden layers. By default 1024, as in the papers, but 128 on frozen
        features, where they would otherwise take most of the time."""

    config: Config

    @property
    def critic_width(self) -> int:
        return self.config.critic_width or (1024 if self.track == "finetune" else 128)

    def new_critic(self, outputs: int = 1, batch_norm: bool = False, leak: float = 0) -> nn.Module:
        return discriminator(WIDTH, outputs, batch_norm, leak, self.critic_width)

    def strength(self, batch: Batch) -> Tensor:
        """Of the gradient reversal. It nears 1 after some 5,000 steps."""
        return ramp(batch.step / 1000)
