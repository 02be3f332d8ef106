"""`adapt` and `predict`: label a folder of your own images."""
