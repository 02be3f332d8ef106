"""ATI and its assignment problem."""
