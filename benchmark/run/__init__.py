"""From one specification to one record."""

from collections.abc import Callable

ReportProgress = Callable[[float], None]
"""Takes the share of a job that is done."""
