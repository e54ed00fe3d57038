"""Defaults that definitions and the statistics share."""

DEFAULT_MARGIN = 2.0  # percent
