"""Converting, once, what format 1 stored."""
