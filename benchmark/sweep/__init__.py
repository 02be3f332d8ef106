"""From options to finished runs."""
