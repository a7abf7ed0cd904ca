"""Decides which waiting work gets a hold, and on what."""
