"""Filling the ledger from the log."""
