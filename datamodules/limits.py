"""The sizes beyond which data is streamed and not held."""

IN_MEMORY_BYTES = 4 * 2**30
"""The most that one domain's features or pixels may take, on the host or on a device."""

PIXEL_CACHE_BYTES = 64 * 2**30
"""The most disk that one dataset's pixels may take. VisDA's need 38 GiB."""
