"""Open-set systems that work on whole feature matrices."""
