"""Compiled loops over integer arrays. They know nothing of messages or state objects."""
