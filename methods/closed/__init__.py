"""Deep methods for domains with the same classes."""
