"""Encoders, heads, necks, memory banks and losses that several methods use."""
