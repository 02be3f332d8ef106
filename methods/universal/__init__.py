"""Deep methods for domains that may each have classes of their own."""
