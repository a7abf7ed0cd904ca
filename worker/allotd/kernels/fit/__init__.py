"""Finds and scores the best host for one task."""
