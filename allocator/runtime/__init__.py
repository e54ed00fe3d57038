"""`serve` and the processes that it keeps running."""
