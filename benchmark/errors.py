"""The errors of the commands. `InputError` gives exit status 2, and the others give 1."""

from typing import TYPE_CHECKING

from shiftbench.datamodules.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["InputError", "Regressed", "RunsFailed"]


class RunsFailed(RuntimeError):
    """Some runs failed. The others were finished, and are in `results`."""

    def __init__(self, failures: list[str], results: "pd.DataFrame") -> None:
        super().__init__("\n  ".join(["These runs failed:", *failures]))
        self.results = results


class Regressed(RuntimeError):
    """A cell of `regress` or a test of `check` failed."""
