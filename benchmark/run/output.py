"""Send what a run prints to a file."""

import faulthandler
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def output_to(file: Path) -> Iterator[None]:
    """By descriptor, so that what a library prints as it crashes is caught too."""
    streams = sys.__stdout__, sys.__stderr__
    originals = [os.dup(1), os.dup(2)]
    with file.open("ab") as log:
        for descriptor, stream in enumerate(streams, 1):
            assert stream is not None
            stream.reconfigure(line_buffering=True)
            os.dup2(log.fileno(), descriptor)
    faulthandler.enable()
    try:
        yield
    finally:
        for descriptor, original in enumerate(originals, 1):
            os.dup2(original, descriptor)
            os.close(original)
