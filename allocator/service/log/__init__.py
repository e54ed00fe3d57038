"""The log's way from the journals through Redis to the archive, and reading it back."""
