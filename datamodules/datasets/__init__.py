"""From folders, lists, archives and feature files to a `Dataset`."""
