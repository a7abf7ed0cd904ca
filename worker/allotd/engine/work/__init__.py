"""Starts, stops and ends work, each time with its change and its events."""
