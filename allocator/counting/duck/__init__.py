"""Counting in an embedded DuckDB, which keeps the facts and counts only what changes."""
