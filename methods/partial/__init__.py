"""Deep methods for a target that has only some of the classes of the source."""
