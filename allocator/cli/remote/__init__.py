"""Commands that call a running node."""
