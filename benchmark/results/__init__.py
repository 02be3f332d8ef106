"""From predictions to scores, records and tables."""
