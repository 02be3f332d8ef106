"""The committed records and the published figures, as tables and as a page."""
