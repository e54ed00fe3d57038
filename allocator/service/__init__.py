"""Assigning, ingesting, administering and updating."""
