"""Definitions, hashing and the decision: no I/O and no clock."""
