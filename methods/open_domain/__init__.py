"""Methods that name the classes which the source never saw."""
