"""`allocator demo`."""
