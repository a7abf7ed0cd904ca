"""Chooses the running work to evict for other work."""
