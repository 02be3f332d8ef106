"""What is done with a new method: `new`, `check`, `compare`, `tune` and `regress`."""
