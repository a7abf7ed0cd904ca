"""Deciding a history again: to confirm it, or under other settings."""
