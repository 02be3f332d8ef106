"""From options to plain run specifications. It imports torch only for a user's own method."""
