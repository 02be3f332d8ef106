"""UniOT and its optimal transport."""
