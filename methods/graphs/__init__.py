"""Graphs of classes, the vectors of their nodes, and networks on them."""
