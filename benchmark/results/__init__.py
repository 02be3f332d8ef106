"""Records, the folders that hold them, and the statistics of boards. It imports no torch."""
