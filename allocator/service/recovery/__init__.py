"""Going on after Redis has lost data."""
