"""Finds out why work waits, and tells its producer."""
