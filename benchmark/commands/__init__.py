"""One file for each command, and the command line that calls them."""
