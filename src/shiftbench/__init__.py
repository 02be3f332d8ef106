"""A benchmark suite for domain adaptation when the two domains' classes differ."""

import lazy_loader

from shiftbench import sources  # noqa: F401  (It must read the source before any is imported.)

# The names are those of the stub beside this file. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
