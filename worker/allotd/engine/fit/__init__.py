"""Finds the best host for one task."""
