"""Predictions, the answer key, and the metrics that compare the two."""
