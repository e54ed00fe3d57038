"""Counting the log into sums, and all else that needs the counter's database."""
