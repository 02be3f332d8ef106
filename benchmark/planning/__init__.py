"""From options to a list of runs."""
