"""Keeps the work that waits, and says whose turn it is."""
