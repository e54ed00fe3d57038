"""Changing experiments, by hand or unasked, and watching the service."""
