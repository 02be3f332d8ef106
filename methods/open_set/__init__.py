"""Deep methods with an output for unknown images."""
