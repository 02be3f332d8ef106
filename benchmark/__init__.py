"""The command line, the sweep, scoring, records and tables."""

from benchmark.api import RunsFailed, bench, compare
from datamodules.errors import InputError

__all__ = ["InputError", "RunsFailed", "bench", "compare"]
