"""One run, as a worker does it."""
