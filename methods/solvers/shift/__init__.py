"""Our own method: one solver for every setting."""
