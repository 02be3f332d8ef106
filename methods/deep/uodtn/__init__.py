"""UODTN, its baselines, and the class graphs that they use."""
