"""Redis, the journal and the archive."""
