"""Generators of the index and the manual, and `make speed`. None of this is in the wheel."""
