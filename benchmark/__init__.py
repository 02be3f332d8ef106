"""The command line, the sweep, scoring, records and tables."""

from benchmark.api import RunsFailed, adapt, bench, compare, predict
from datamodules.errors import InputError

__all__ = ["InputError", "RunsFailed", "adapt", "bench", "compare", "predict"]
