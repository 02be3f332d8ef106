"""A memory of one value for each image of a domain, or for each place in a queue."""

import torch
from torch import Tensor, nn

from shiftbench.datamodules.errors import InputError
from shiftbench.methods.nn.stateful import Stateful


class MemoryBank(Stateful):
    """The latest value of each row, which is zero until the row has been written.

    Args:
        size: The number of rows, such as `len(self.task.target)`.
        shape: The shape of one row's value.
        dtype: The type of the values.
    """

    def __init__(self, size: int, *shape: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        if size < 1:
            raise InputError("This method has a memory bank. Give it `target_size`, its rows.")
        self.vectors = nn.Buffer(torch.zeros(size, *shape, dtype=dtype))
        self.seen = nn.Buffer(torch.zeros(size))
        """[size] It is 1 for each row that `update` has been given."""
        self._pending: list[tuple[Tensor, Tensor | None]] = []

    def update(self, rows: Tensor, values: Tensor | None) -> None:
        """Write these rows after the optimiser step, as the backward pass still needs the bank.

        Without values, the rows are only marked as seen.
        """
        if values is not None and len(rows) != len(values):
            raise InputError("This method has a memory bank, so a Batch needs its `target_rows`.")
        self._pending.append((rows, None if values is None else values.detach()))

    def after_step(self) -> None:
        for rows, values in self._pending:
            self.seen.index_fill_(0, rows, 1)
            if values is not None:
                self.vectors.index_copy_(0, rows, values.to(self.vectors.dtype))
        self._pending.clear()
