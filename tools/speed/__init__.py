"""`make speed`: the suite timed beside plain versions of the same work."""
