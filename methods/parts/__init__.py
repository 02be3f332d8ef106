"""Backbones, heads and losses that several methods use."""
