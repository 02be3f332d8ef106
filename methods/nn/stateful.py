"""Layers that change outside the optimiser."""

from abc import ABC, abstractmethod

from torch import nn


class Stateful(nn.Module, ABC):
    """A part of a method that the training loop updates, outside autograd."""

    @abstractmethod
    def after_step(self) -> None:
        """Called after every optimiser step. It must write in place."""
