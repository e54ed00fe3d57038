"""Answering `/assign`."""
