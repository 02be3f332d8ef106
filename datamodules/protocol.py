"""The version of the rules by which a task is made, served and scored."""

PROTOCOL_VERSION = 1
"""Raise it with any change to splits, sampling, inputs or scoring that alters results."""
