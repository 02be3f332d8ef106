"""Backbones, and the features and pixels that are computed from images and cached."""
