"""Commands, process supervision and the private Redis."""
