"""Committed records, and the tables that are generated from them."""
