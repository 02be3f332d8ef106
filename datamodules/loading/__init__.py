"""Sampling, augmentation and the DataLoaders that serve a task."""
